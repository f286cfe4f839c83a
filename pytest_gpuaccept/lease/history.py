"""Where each case stands after all the runs so far."""

import itertools
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, get_args

from .amendments import changes_of_method
from .attempts import Attempt, Track
from .claims import claims_in
from .drift import Drift, drift_in
from .timeline import Timeline

State = Literal["breach", "unproven", "drift", "target missed", "deferred", "holds", "not re-tested", "not run"]
STATES: tuple[State, ...] = get_args(State)
LONGEST_DEFERRAL = 7  # runs in a row; after that, nothing shows that the clause still holds
OLDEST_PASS = timedelta(days=35)  # before the latest run; monthly re-tests are within it


@dataclass(frozen=True)
class Standing:
    track: Track
    state: State
    since: Attempt | None = None  # the first of a breach, or of a stretch without a verdict
    decided: Attempt | None = None  # the last that passed or failed
    drift: Drift | None = None
    recovered: bool = False  # from a breach, in its latest run
    newly_drifting: bool = False

    @property
    def reason(self) -> str:
        return (self.track.failure or self.track.attempts[-1]).reason


class History:
    def __init__(self, timeline: Timeline, today: date) -> None:
        self.timeline, self.today, self.latest = timeline, today, timeline.runs[-1]
        self.method_changes = changes_of_method(timeline.runs)
        self.claims = claims_in(timeline, today)
        self._same_method_from = {change.clause: change.run for change in self.method_changes}
        current = self.latest.scope.cases
        self.standings = [self._standing(timeline.tracks[key]) for key in current]
        # Striking a host from the hosts file, or a clause from the contract, must not make its breach vanish.
        dropped = [self._standing(track) for key, track in timeline.tracks.items() if key not in current]
        self.dropped_in_breach = [each for each in dropped if each.state == "breach"]
        self.standings += self.dropped_in_breach

    def _standing(self, track: Track) -> Standing:
        attempts, guaranteed = track.attempts, track.case.guaranteed
        if not attempts:
            return Standing(track, "not run")
        decided = [each for each in attempts if each.verdict in ("pass", "fail")]
        if failure := track.failure:
            so_far = reversed(decided[: decided.index(failure) + 1])
            *_, since = itertools.takewhile(lambda each: each.verdict == "fail", so_far)
            return Standing(track, "breach" if guaranteed else "target missed", since, failure)
        if not decided:
            return Standing(track, "unproven", attempts[0])
        last = decided[-1]
        undecided = attempts[attempts.index(last) + 1 :]
        if not last.passed:
            return Standing(track, "unproven", last)
        if len(undecided) >= LONGEST_DEFERRAL or any(each.result.why["code"] != "deferred" for each in undecided):
            return Standing(track, "unproven", undecided[0], last)
        drift, is_new = self._drift(track)
        if undecided:
            return Standing(track, "drift" if drift else "deferred", undecided[0], last, drift)
        fresh = last.at >= self.latest.started
        recovered = fresh and guaranteed and len(decided) > 1 and decided[-2].verdict == "fail"
        stale = self.latest.started - last.at > OLDEST_PASS
        state: State = "not re-tested" if stale else "drift" if drift else "holds"
        return Standing(track, state, None, last, drift, recovered, fresh and is_new)

    def _drift(self, track: Track) -> tuple[Drift | None, bool]:
        """Only figures that compare: by one method, with no possible bias, and not of a fault that was mended."""
        bounds, change = track.case.bounds, self._same_method_from.get(track.case.clause.id)
        if not bounds:
            return None, False
        alike = (each for each in track.attempts if not change or each.run.started >= change.started)
        alike = (each for each in alike if each.verdict != "fail")
        values = [each.value for each in alike if isinstance(each.value, float) and None not in (each.low, each.high)]
        drift = drift_in(values, bounds.range)
        return drift, bool(drift) and not drift_in(values[:-1], bounds.range)
