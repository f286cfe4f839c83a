"""Whether the host's own memory may have answered in place of the storage."""

from typing import Any

from ...reasons import Reason
from .volumes import hidden_cache

SMALLEST_DEVICE_SHARE = 0.9


def counts_requests(facts: dict[str, Any]) -> bool:
    """Only a filesystem on local devices counts its requests, and a container's overlay is on one or in memory."""
    mount = facts["mount"]
    local = (mount["devices"] or mount["type"] == "overlay") and not mount["network"]
    return bool(facts["counts_device_bytes"] and local)


def why_cached(facts: dict[str, Any], reached: float, moved: float, working_set: float) -> Reason | None:
    """Why a cache may have answered, or None. Of the `moved` bytes, the kernel counted `reached` at a device."""
    if counts_requests(facts) and reached < SMALLEST_DEVICE_SHARE * moved:
        share = reached / moved
        return Reason(
            "cache_answered", t"only {share:.0%} of the data came from a device, so a cache answered; test another path"
        )
    return hidden_cache(facts["mount"], working_set, facts["memory"])
