"""What breaches are worth: the service credit by the contract's tiers, and the last day to claim it."""

import calendar
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta

from ..run.agreement import AgreedRemedy
from .amendments import differences
from .attempts import Attempt
from .timeline import Timeline


@dataclass(frozen=True)
class Breach:
    attempt: Attempt
    remedy: AgreedRemedy
    shortfall: float

    @property
    def credit(self) -> float:
        reached = (tier.credit for tier in self.remedy.credits if round(self.shortfall, 9) >= tier.shortfall)
        return max(reached, default=0.0)

    @property
    def last_day(self) -> date | None:
        if self.remedy.claim_within is None:
            return None
        start = self.attempt.at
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
        return self.worst.attempt.case.clause.id

    @property
    def owed(self) -> bool:
        """It reaches a tier, or the remedy is in words alone."""
        return bool(self.worst.credit or not self.worst.remedy.credits)

    @property
    def hosts(self) -> list[str]:
        return sorted({breach.attempt.case.host for breach in self.breaches})


def proven_shortfall(attempt: Attempt) -> float:
    """From the end of the interval that favours the provider. A wrong model or a `no` misses the whole promise."""
    low, high = attempt.low, attempt.high
    if not attempt.case.bounds and isinstance(attempt.value, float):
        return 0.0  # an amount whose limit can no longer be read proves no size of shortfall
    if attempt.case.bounds:
        limit = attempt.case.bounds.range
        if high is not None and limit.too_low(high) and limit.low:
            return (limit.low - high) / abs(limit.low)
        if low is not None and limit.too_high(low) and limit.high:
            return (low - limit.high) / abs(limit.high)
    return 1.0


def claims_in(timeline: Timeline, today: date) -> list[Claim]:
    """Those that are open come first, and have the first call on a month's cap."""
    months: dict[tuple[str, str], list[Breach]] = defaultdict(list)
    for attempt in (each for track in timeline.tracks.values() for each in track.attempts if each.verdict == "fail"):
        if attempt.case.guaranteed and (remedy := attempt.case.clause.remedy):
            breach = Breach(attempt, remedy, proven_shortfall(attempt))
            months[attempt.at.date().isoformat()[:7], attempt.case.clause.id].append(breach)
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
    agreement = worst.attempt.run.scope.agreement
    fee, cap = agreement.fee, agreement.credit_cap
    shares: dict[str, float] = defaultdict(float)
    for breach in breaches:
        for payer in breach.attempt.case.hosts if fee and fee.per_server else [""]:
            shares[payer] = max(shares[payer], breach.credit)
    granted = {payer: max(0.0, min(share, cap - credited[month, payer])) for payer, share in shares.items()}
    for payer, share in granted.items():
        credited[month, payer] += share
    clause = worst.attempt.case.clause.id
    first = next(run for run in timeline.runs if clause in run.measured)
    return Claim(
        month,
        breaches,
        worst,
        amount=fee.monthly * sum(granted.values()) if fee and worst.remedy.credits else None,
        currency=fee.currency if fee else "",
        capped=sum(granted.values()) < sum(shares.values()) - 1e-9,
        last_day=min(filter(None, (breach.last_day for breach in breaches)), default=None),
        lapsed=lapsed,
        other_method=any(differences(first, run, clause) for run in {breach.attempt.run for breach in breaches}),
    )
