"""What every rate has: its metrics over time, and a note of how much was seen."""

from ..language.metrics import Metric
from ..language.units import SIZE, TIME, Dimension, show
from ..reasons import Reason

NOISE_ALLOWED_FOR = Reason(
    "noise_revised", t"a mean allows for slow noise, and a sustained rate needs a margin to pass"
)
BURST_DURATION = Metric("burst_duration", TIME, "The time until the rate falls to its lower level.", "higher")


def covering(seconds: float, moved: float, working_set: float | None = None) -> Reason:
    """The note on every rate. A burst or a provider's cache may outlast the test, so a pass says what it saw."""
    time, data = show(seconds, TIME), show(moved, SIZE)
    if working_set is None:
        return Reason("covers", t"measured for {time}, over {data}")
    return Reason("covers_set", t"measured for {time}, over {data} in a working set of {show(working_set, SIZE)}")


def rate_metrics(name: str, dimension: Dimension, what: str) -> tuple[Metric, ...]:
    """As `verdict.series.rate_readings` reads them."""
    return (
        Metric(name, dimension, f"{what}: the mean after warm-up.", "higher", over_time=True, adds_up=True),
        Metric(f"peak_{name}", dimension, f"{what}: the highest mean over `peak_window`.", "higher", adds_up=True),
        Metric(
            f"sustained_{name}", dimension, f"{what}: the lowest mean over `sustain_window`.", "higher", adds_up=True
        ),
    )
