"""Whether a miss on the internet is the link's, or may be the far server's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from ...evidence.record import reason_in
from ...evidence.round import Round
from ...reasons import Reason
from ...verdict.reading import Reading

LEAST_SHARE = 0.1  # of the traffic, that the second server must carry to show anything
SAME_RATE = 1.1
NO_CONTROL = Reason(
    "egress_no_control",
    t"the far server may be the limit; name a second, independent one in `control_url` to show that the link is",
)


def allowing_for_far_end(reading: Reading, tests: Sequence[Round]) -> Reading:
    """Two servers that together give no more than one did share a bottleneck, which is the host's link."""
    if why := next(filter(None, map(_why_not_shown, tests)), None):
        return reading.may_be_higher(why)
    together = sum(sum(test.facts["control"]["rates"]) for test in tests)
    if reading.value > SAME_RATE * together:
        why = Reason("egress_control_slower", t"the link was slower when it was checked, so it may not have set this")
        return reading.may_be_higher(why)
    why = Reason("egress_control_faster", t"two servers together gave more; name a faster one in `url`")
    return replace(reading, high=together, doubt=reading.doubt or why) if together > reading.high else reading


def _why_not_shown(test: Round) -> Reason | None:
    control: dict[str, Any] | None = test.facts.get("control")
    if not control:
        return NO_CONTROL
    if "error" in control:
        failure = reason_in(control)
        return Reason("egress_control_failed", t"the far server may be the limit, and `control_url` failed: {failure}")
    if control["held_back"]:
        return Reason("egress_control_held", t"our CPU or `traffic_cap` held back the check with `control_url`")
    first, second = control["rates"]
    server = urlsplit(test.record["args"]["url"]).hostname
    if second <= LEAST_SHARE * (first + second):
        return Reason("egress_control_slow", t"{server} may be the limit, and `control_url` is too slow to tell")
    # On a full link, what the second server gets is taken from the first.
    if control["alone"] - first < second / 2:
        return Reason(
            "egress_server_slow",
            t"a second server added to the rate, so {server} was the limit; name a faster one, or use more `streams`",
        )
    return None
