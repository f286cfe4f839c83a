"""A history in words and rows, for the terminal, the page and the webhook alike."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..language.money import show_money
from ..language.text import counted, one_line
from ..language.units import SHARE, show
from ..lease.attempts import Track
from ..lease.claims import Claim
from ..lease.history import STATES, History, Standing, State
from ..lease.runs import AgreedCase, Run
from ..verdict.sentences import Wording
from .folding import host_ranges, room


@dataclass(frozen=True)
class Group:
    """The hosts on which one limit stands alike. The first is the worst."""

    standings: list[Standing]

    @property
    def worst(self) -> Standing:
        return self.standings[0]

    @property
    def case(self) -> AgreedCase:
        return self.worst.track.case

    @property
    def state(self) -> State:
        return self.worst.state

    @property
    def hosts(self) -> str:
        return host_ranges(each.track.case.host for each in self.standings)

    @property
    def metric(self) -> str:
        return metric_of(self.case)

    @property
    def first(self) -> str:
        return shown(self.case, next((each.value for each in self.worst.track.tried if each.value is not None), None))

    @property
    def latest(self) -> str:
        """Of the last attempt: an older figure would pass for a current one."""
        tried = self.worst.track.tried
        return shown(self.case, tried[-1].value if tried else None)

    @property
    def decided(self) -> str:
        """The oldest of the hosts' last passes or fails."""
        days = [each.decided.at.date().isoformat() for each in self.standings if each.decided]
        return min(days) if len(days) == len(self.standings) else "never"

    @property
    def breaches(self) -> int:
        """In how many runs."""
        return len({each.run for one in self.standings for each in one.track.attempts if each.verdict == "fail"})

    @property
    def subject(self) -> str:
        return f"clause {self.case.clause.id}, {self.metric} on {self.hosts}"

    @property
    def sentence(self) -> str:
        worst = self.worst
        host = f"{self.case.host}: " if len(self.standings) > 1 else ""
        if worst.drift:
            before, now = worst.drift.before, worst.drift.now
            change = f" ({now / before - 1:+.1%})" if before else ""
            moved = f"{shown(self.case, before)} at first, {shown(self.case, now)} now{change}"
            return f"{self.subject}: {host}{moved}; it still meets '{self.case.limit}'"
        since = min((each.since.at for each in self.standings if each.since), default=None)
        return one_line(f"{self.subject}, since {since:%Y-%m-%d}: {host}{worst.reason}", 600) if since else self.subject


@dataclass(frozen=True)
class Change:
    run: Run
    kind: str  # swap, method or contract
    sentence: str


def metric_of(case: AgreedCase) -> str:
    variant = ", ".join(f"{key} {value}" for key, value in case.variant.items())
    return case.metric + (f" ({variant})" if variant else "")


def latest_value(track: Track) -> float | str | None:
    return next((each.value for each in reversed(track.attempts) if each.value is not None), None)


def shown(case: AgreedCase, value: float | str | None) -> str:
    if isinstance(value, float) and case.bounds:
        return Wording(case.bounds.range, case.bounds.metric, "").amount(value)
    return one_line(str(value or ""), 60)


def groups_of(standings: Iterable[Standing]) -> list[Group]:
    """In the contract's order; within one limit, worst first."""
    limits: dict[tuple[str, str], dict[State, list[Standing]]] = defaultdict(lambda: defaultdict(list))
    for each in standings:
        limits[each.track.case.clause.id, metric_of(each.track.case)][each.state].append(each)
    return [Group(sorted(by[state], key=_margin)) for by in limits.values() for state in STATES if state in by]


def _margin(standing: Standing) -> float:
    case, value = standing.track.case, latest_value(standing.track)
    if isinstance(value, float) and case.bounds:
        limit = case.bounds.range
        return room(Wording(limit, case.bounds.metric, "").margin(value), value, limit.holds(value))
    return math.inf


def headline(history: History) -> tuple[State, str]:
    """Over the guaranteed cases."""
    counts = Counter(each.state for each in history.standings if each.track.case.guaranteed)
    words = {"breach": "in breach", "drift": "drifting", "holds": "holding"}
    tally = ", ".join(f"{counts[state]:,} {words.get(state, state)}" for state in STATES if counts[state])
    order: tuple[State, ...] = ("breach", "unproven", "not run", "drift", "deferred", "holds", "not re-tested")
    worst: State = next((state for state in order if counts[state]), "unproven")
    return (
        "unproven" if worst == "not run" else worst,
        f"of {counted(counts.total(), 'guaranteed case')}, {tally or 'none'}",
    )


def changes_in(history: History) -> list[Change]:
    """Newest first."""
    swaps = defaultdict(list)
    for swap in history.timeline.swaps:
        swaps[swap.run, swap.what, swap.before, swap.after].append(swap.host)
    changes = [
        Change(run, "swap", one_line(f"{host_ranges(hosts)}: {what} was {before}, and is {after}", 600))
        for (run, what, before, after), hosts in swaps.items()
    ]
    for each in history.method_changes:
        cause = "as the contract was edited" if each.amended else "though the contract is the same"
        sentence = f"clause {each.clause} is measured otherwise, {cause}: {'; '.join(each.differences)}"
        changes.append(Change(each.run, "method", one_line(sentence, 600)))
    for before, run in itertools.pairwise(history.timeline.runs):
        if (old := before.record.contract.sha256) != run.record.contract.sha256:
            sentence = f"the contract's SHA-256 begins {run.record.contract.sha256[:12]}, not {old[:12]}"
            changes.append(Change(run, "contract", sentence))
    return sorted(changes, key=lambda change: change.run.started, reverse=True)


def notes_on(history: History) -> list[str]:
    timeline = history.timeline
    dropped = [
        f"no longer tested, and last seen in breach: {each.sentence}" for each in groups_of(history.dropped_in_breach)
    ]
    others = [one_line(f"the folder also holds runs of '{title}'; see --title") for title in timeline.other_titles]
    return [*dropped, *timeline.left_out.values(), *others]


def shortfall_of(claim: Claim) -> str:
    """Rounded down, so that it never seems to reach a tier that it misses."""
    return f"{math.floor(round(claim.worst.shortfall * 1000, 6)) / 10:.1f}%"


def credit_of(claim: Claim) -> str:
    remedy, share = claim.worst.remedy, show(claim.worst.credit, SHARE, trim=True)
    if not remedy.credits:
        return one_line(remedy.text or "the contract names no credit")
    if not claim.worst.credit:
        return f"no credit, as the first tier begins at {show(remedy.credits[0].shortfall, SHARE, trim=True)}"
    if claim.amount is None:
        return f"a credit of {share} of the month's fee"
    return f"a credit of {show_money(claim.amount, claim.currency)} ({share} tier{', capped' if claim.capped else ''})"


def deadline_of(claim: Claim, history: History) -> str:
    if not claim.last_day or not claim.owed:
        return ""
    days = (claim.last_day - history.today).days
    if claim.lapsed:
        return f"the last day to claim was {claim.last_day}"
    return f"claim by {claim.last_day} ({'in ' + counted(days, 'day') if days else 'today'})"


def claim_sentence(claim: Claim, history: History) -> str:
    runs = counted(len({breach.attempt.run for breach in claim.breaches}), "run")
    parts = [
        f"{claim.month}, clause {claim.clause} on {host_ranges(claim.hosts)}: missed in {runs}, "
        f"at worst by a proven {shortfall_of(claim)}",
        credit_of(claim),
        deadline_of(claim, history),
        "it was not measured as in the clause's first run, so it may be disputed" if claim.other_method else "",
    ]
    return "; ".join(filter(None, parts))
