"""Whether the host's own memory may have answered in place of the storage."""

from ...evidence.round import Round
from ...reasons import Reason
from .volumes import hidden_cache

SMALLEST_DEVICE_SHARE = 0.9


def counts_requests(evidence: Round) -> bool:
    """Whether the kernel counts what reaches a device. That takes local devices, or a container's overlay."""
    mount = evidence.mount
    local = (mount["devices"] or mount["type"] == "overlay") and not mount["network"]
    return bool(evidence.facts["counts_device_bytes"] and local)


def why_cached(evidence: Round, reached: float, moved: float, working_set: float) -> Reason | None:
    """Why a cache may have answered, or None. Of the `moved` bytes, the kernel counted `reached` at a device."""
    if counts_requests(evidence) and reached < SMALLEST_DEVICE_SHARE * moved:
        share = reached / moved
        return Reason(
            "cache_answered", t"only {share:.0%} of the data came from a device, so a cache answered; test another path"
        )
    return hidden_cache(evidence.mount, working_set, evidence.facts["memory"])
