"""What breaches are worth: the service credit by the contract's tiers, and the last day to claim it."""

import calendar
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache

from ..contract.model import Contract
from ..contract.schema import Remedy
from ..language.limits import Limit, Range
from ..language.money import Price, parse_price
from ..run.plan import Case
from .amendments import differences
from .timeline import Outcome, Run, Timeline


@dataclass(frozen=True)
class Breach:
    run: Run
    at: datetime
    case: Case
    remedy: Remedy
    shortfall: float

    @property
    def credit(self) -> float:
        reached = (tier.credit for tier in self.remedy.credits if round(self.shortfall, 9) >= tier.shortfall)
        return max(reached, default=0.0)

    @property
    def last_day(self) -> date | None:
        if self.remedy.claim_within is None:
            return None
        start = self.at
        if self.remedy.claim_from == "month end":
            start = start.replace(day=calendar.monthrange(start.year, start.month)[1])
        return (start + timedelta(seconds=self.remedy.claim_within)).date()


@dataclass(frozen=True)
class Claim:
    """One clause's breaches in one calendar month: those that can still be claimed, or else all."""

    month: str
    breaches: list[Breach]
    worst: Breach
    amount: float | None  # None without a fee or without tiers
    currency: str
    capped: bool
    last_day: date | None
    lapsed: bool
    other_method: bool  # than at the clause's first run

    @property
    def clause(self) -> str:
        return self.worst.case.clause.id

    @property
    def owed(self) -> bool:
        """It reaches a tier, or the remedy is in words alone."""
        return bool(self.worst.credit or not self.worst.remedy.credits)

    @property
    def hosts(self) -> list[str]:
        return sorted({breach.case.host for breach in self.breaches})


def proven_shortfall(outcome: Outcome, limit: Limit) -> float:
    """From the end of the interval that favours the provider. A wrong model or a `no` misses the whole promise."""
    low, high = outcome["low"], outcome["high"]
    if isinstance(limit, Range):
        if high is not None and limit.too_low(high) and limit.low:
            return (limit.low - high) / abs(limit.low)
        if low is not None and limit.too_high(low) and limit.high:
            return (low - limit.high) / abs(limit.high)
    return 1.0


def claims_in(timeline: Timeline, today: date) -> list[Claim]:
    """Those that are open come first, and have the first call on a month's cap."""
    months: dict[tuple[str, str], list[Breach]] = defaultdict(list)
    for key, track in timeline.tracks.items():
        for run, outcome in track.troubles.items():
            case = run.cases[key]
            if outcome["verdict"] == "fail" and case.terms.force == "guaranteed" and case.clause.keys.remedy:
                shortfall = proven_shortfall(outcome, case.requirement.limit)
                breach = Breach(run, run.time_of(outcome), case, case.clause.keys.remedy, shortfall)
                months[breach.at.date().isoformat()[:7], case.clause.id].append(breach)
    standing = []
    for (month, _), breaches in sorted(months.items(), reverse=True):
        breaches = [each for each in breaches if each.credit] or breaches
        in_time = [each for each in breaches if (each.last_day or today) >= today]
        standing.append((month, in_time or breaches, not in_time))
    credited: dict[tuple[str, str], float] = defaultdict(float)
    return [_claim(timeline, *each, credited) for each in sorted(standing, key=lambda each: each[2])]


def _claim(
    timeline: Timeline, month: str, breaches: list[Breach], lapsed: bool, credited: dict[tuple[str, str], float]
) -> Claim:
    worst = max(breaches, key=lambda each: (each.credit, each.shortfall))
    fee, cap = _fee_of(worst.run.contract)
    shares: dict[str, float] = defaultdict(float)
    for breach in breaches:
        for payer in breach.case.hosts if fee and fee.each else [""]:
            shares[payer] = max(shares[payer], breach.credit)
    granted = {payer: max(0.0, min(share, cap - credited[month, payer])) for payer, share in shares.items()}
    for payer, share in granted.items():
        credited[month, payer] += share
    clause = worst.case.clause.id
    first = next(run for run in timeline.runs if clause in run.measured).contract.by_id[clause]
    return Claim(
        month,
        breaches,
        worst,
        amount=fee.monthly * sum(granted.values()) if fee and worst.remedy.credits else None,
        currency=fee.currency if fee else "",
        capped=sum(granted.values()) < sum(shares.values()) - 1e-9,
        last_day=min(filter(None, (breach.last_day for breach in breaches)), default=None),
        lapsed=lapsed,
        other_method=any(differences(first, each) for each in {breach.case.clause for breach in breaches}),
    )


@cache
def _fee_of(contract: Contract) -> tuple[Price | None, float]:
    keys = contract.keys
    return parse_price(keys.fee) if keys.fee else None, keys.credit_cap
