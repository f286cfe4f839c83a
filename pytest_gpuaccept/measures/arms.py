"""From the rounds of one measurement to the findings of one arm. A soak's rounds are read the same way."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..agent.basics import MOST_FRAMES, frames_of
from ..errors import Unmeasurable
from ..evidence.record import on_host
from ..evidence.round import Round
from ..language.text import listed, one_line
from ..reasons import Reason, joined
from ..verdict.intervals import over_repeats
from ..verdict.reading import Findings, Reading
from .base import Context, Terms
from .busy import allowing_for_others

Evidence = Mapping[str, Sequence[Round]]
"""By host, both arms' rounds in the order in which they ran."""


def read_arm(terms: Terms, arm: str, evidence: Evidence, context: Context, total: bool = False) -> Findings:
    measure, method = terms.measure, terms.baseline if arm == "baseline" else terms.method
    by_host = valid_rounds(terms, arm, evidence, named=total)
    with _misreading_is_an_error(terms):
        if total:
            findings = _total(terms, method, by_host)
            # Under a load, two names for one machine share what it can do. Without one, each reports all of it.
            if not any("others" in rounds[0].record for rounds in by_host.values()):
                findings = _counting_twins_once(terms, method, by_host, findings)
        else:
            findings = measure.read(method, by_host[context.host], context)
        metrics = {metric.name: metric for metric in (*measure.metrics, *(each.metric for each in terms.requirements))}
        return allowing_for_others(findings, metrics.values(), (each for rounds in by_host.values() for each in rounds))


def _total(terms: Terms, method: Any, by_host: Evidence) -> Findings:
    together = (dict(zip(by_host, same, strict=True)) for same in zip(*by_host.values(), strict=True))
    return over_repeats([terms.measure.read_total(method, each) for each in together])


def _counting_twins_once(terms: Terms, method: Any, by_host: Evidence, of_all: Findings) -> Findings:
    """Containers on one kernel may each have their own share, so the truth lies between the two sums."""
    machines = defaultdict(list)
    for host, rounds in by_host.items():
        machines[rounds[0].record.get("host", {}).get("boot_id") or host].append(host)
    if not (twins := next((hosts for hosts in machines.values() if len(hosts) > 1), None)):
        return of_all
    once, findings = _total(terms, method, {host: by_host[host] for host, *_ in machines.values()}), dict(of_all)
    why = Reason("twins_in_total", t"{listed(twins)} are one machine, which counts once; list each server once")
    for name, most in of_all.items():
        if isinstance(most, Reading) and isinstance(least := once.get(name), Reading) and least.value != most.value:
            low, high = min(least.low, most.low), max(least.high, most.high)
            findings[name] = replace(least, low=low, high=high, doubt=joined(why, least.doubt))
    return findings


def comparable(terms: Terms, main: Findings, baseline: Findings) -> Findings:
    """The baseline's findings, unless it carried another load."""
    if baseline and (why := terms.measure.unlike(main, baseline)):
        raise Unmeasurable.because(why)
    return terms.measure.as_baseline(baseline)


def identity_of(terms: Terms, arm: str, rounds: Sequence[Round]) -> dict[str, str]:
    """What the arm measured, as its first round names it; empty if that round failed."""
    first = next((each for plan, each in zip(terms.rounds, rounds, strict=True) if plan.arm == arm), None)
    with contextlib.suppress(Unmeasurable), _misreading_is_an_error(terms):
        if first:
            return {one_line(key): one_line(value) for key, value in terms.measure.identity(first.valid()).items()}
    return {}


def valid_rounds(terms: Terms, arm: str, evidence: Evidence, named: bool) -> dict[str, list[Round]]:
    """The arm's rounds by host. A failed round ends the job, so the first failure in either arm is the cause."""
    planned, failures = terms.rounds, []
    for host, rounds in evidence.items():
        failed = [(plan.arm, why) for plan, each in zip(planned, rounds, strict=True) if (why := each.failure)]
        if arm in dict(failed):
            first_arm, why = failed[0]
            if first_arm != arm:
                why = Reason("in_other_arm", t"in the {first_arm} arm, {why}")
            failures.append(on_host(host, why) if named else why)
    if failures:
        raise Unmeasurable.because(min(failures, key=lambda why: why.has("no_total")))  # a cause before its effects
    return {
        host: [each for plan, each in zip(planned, rounds, strict=True) if plan.arm == arm]
        for host, rounds in evidence.items()
    }


@contextlib.contextmanager
def _misreading_is_an_error(terms: Terms) -> Iterator[None]:
    """Turn a parser's crash on unfamiliar output into a reason that says where it happened."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        # Libraries are left out, as their lines differ between machines and the result must not.
        ours = ("pytest_gpuaccept.", f"{type(terms.measure).__module__}:")
        frames = [frame for frame in frames_of(error) if frame.startswith(ours)][-MOST_FRAMES:]
        exception, place = one_line(repr(error)), frames[-1]
        misread = Unmeasurable("misread", t"gpuaccept could not read the evidence ({exception} at {place})")
        misread.why.values["traceback"] = frames
        raise misread from error
