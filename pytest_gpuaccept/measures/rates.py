"""The metrics that every time series of a rate has."""

from ..language.metrics import Metric
from ..language.units import TIME, Dimension

BURST_DURATION = Metric("burst_duration", TIME, "The time until the rate falls to its lower level.", "higher")


def rate_metrics(name: str, dimension: Dimension, what: str) -> tuple[Metric, ...]:
    """As `verdict.series.rate_readings` reads them."""
    return (
        Metric(name, dimension, f"{what}: the mean after warm-up.", "higher", over_time=True, adds_up=True),
        Metric(f"peak_{name}", dimension, f"{what}: the highest mean over `peak_window`.", "higher", adds_up=True),
        Metric(
            f"sustained_{name}", dimension, f"{what}: the lowest mean over `sustain_window`.", "higher", adds_up=True
        ),
    )
