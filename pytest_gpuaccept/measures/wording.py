"""Lists of reasons that are too short to be parted by semicolons."""

from collections.abc import Iterable

from ..reasons import Reason


def with_commas(reasons: Iterable[Reason]) -> Reason | None:
    """The reasons as one, parted by commas; None if there is none."""
    whole = None
    for last in reasons:
        whole = Reason("comma_list", t"{whole}, {last}") if whole else last
    return whole
