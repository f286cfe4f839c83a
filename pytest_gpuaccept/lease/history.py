"""Where each case stands after all the runs so far."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Literal, get_args

from ..language.limits import Range
from ..verdict.rule import standing_failure
from .amendments import method_changes
from .claims import claims_in
from .drift import Drift, drift_in
from .timeline import Run, Timeline, Track

State = Literal["breach", "unproven", "drift", "target missed", "deferred", "holds", "not re-tested", "not run"]
STATES: tuple[State, ...] = get_args(State)
LONGEST_DEFERRAL = 7  # runs in a row; after that, nothing shows that the clause still holds
OLDEST_PASS = timedelta(days=35)  # before the latest run; monthly re-tests are within it


@dataclass(frozen=True)
class Standing:
    track: Track
    state: State
    since: Run | None = None  # the first run of a breach, or of a stretch without a verdict
    decided: Run | None = None  # the last that passed or failed it
    drift: Drift | None = None
    recovered: bool = False  # from a breach, in its latest run
    newly_drifting: bool = False

    @property
    def reason(self) -> str:
        run = self.decided if self.state in ("breach", "target missed") else next(reversed(self.track.runs), None)
        return self.track.troubles[run]["reason"] if run in self.track.troubles else ""


class History:
    def __init__(self, timeline: Timeline, today: date) -> None:
        self.timeline, self.today, self.latest = timeline, today, timeline.runs[-1]
        self.method_changes = method_changes(timeline.runs)
        self.claims = claims_in(timeline, today)
        self._same_method_from = {change.clause: change.run for change in self.method_changes}
        tracks = [timeline.tracks.get(key) or Track(case) for key, case in self.latest.cases.items()]
        self.standings = [self._standing(track) for track in tracks]
        # Striking a host from the hosts file, or a clause from the contract, must not make its breach vanish.
        dropped = [self._standing(track) for key, track in timeline.tracks.items() if key not in self.latest.cases]
        self.dropped_in_breach = [each for each in dropped if each.state == "breach"]
        self.standings += self.dropped_in_breach

    def _standing(self, track: Track) -> Standing:
        """A breach stands until a run passes: an error or a deferral does not end it."""
        if not track.runs:
            return Standing(track, "not run")
        verdicts, guaranteed = track.verdicts, track.case.terms.force == "guaranteed"
        failure = standing_failure(verdicts, partial(_lifts, track))
        last = _last_decided(track, len(verdicts)) if failure is None else failure
        decided = track.runs[last] if last >= 0 else None
        if last >= 0 and verdicts[last] == "fail":
            passed = next((index for index in range(last, -1, -1) if verdicts[index] == "pass"), 0)
            since = track.runs[verdicts.index("fail", passed)]
            return Standing(track, "breach" if guaranteed else "target missed", since, decided)
        undecided = [track.troubles[run] for run in track.runs[last + 1 :]]
        deferred = all(each["verdict"] == "not_run" and each["reason"].startswith("deferred") for each in undecided)
        if undecided and not (deferred and len(undecided) < LONGEST_DEFERRAL and decided):
            return Standing(track, "unproven", track.runs[last + 1], decided)
        drift, is_new = self._drift(track)
        if undecided:
            return Standing(track, "drift" if drift else "deferred", track.runs[last + 1], decided, drift)
        fresh, previous = track.times[last] >= self.latest.started, _last_decided(track, last)
        recovered = fresh and guaranteed and previous >= 0 and verdicts[previous] == "fail"
        stale = self.latest.started - track.times[last] > OLDEST_PASS
        state: State = "not re-tested" if stale else "drift" if drift else "holds"
        return Standing(track, state, None, decided, drift, recovered, fresh and is_new)

    def _drift(self, track: Track) -> tuple[Drift | None, bool]:
        """Only figures that compare: by one method, and with no possible bias."""
        limit, change = track.case.requirement.limit, self._same_method_from.get(track.case.clause.id)
        if not isinstance(limit, Range):
            return None, False
        start = sum(run.started < change.started for run in track.runs) if change else 0
        figures = zip(track.values[start:], track.unbiased[start:], strict=True)
        values = [value for value, unbiased in figures if unbiased and isinstance(value, float)]
        drift = drift_in(values, limit)
        return drift, bool(drift) and not drift_in(values[:-1], limit)


def _lifts(track: Track, passed_at: int, failed_at: int) -> bool:
    """A pass with fewer hosts in its total, or of a resumed run under an older contract, lifts no failure."""
    passed, failed, key = track.runs[passed_at], track.runs[failed_at], track.case.key
    current = passed.started >= failed.started or passed.contract.sha256 == failed.contract.sha256
    return current and len(passed.cases[key].hosts) >= len(failed.cases[key].hosts)


def _last_decided(track: Track, before: int) -> int:
    return next((index for index in range(before - 1, -1, -1) if track.verdicts[index] in ("pass", "fail")), -1)
