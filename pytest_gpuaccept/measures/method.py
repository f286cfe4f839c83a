"""The keys that many measures' methods share."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr

from ..errors import BadKey
from ..language.fields import Count, Duration, Pause, Section
from ..language.limits import Limit
from .roles import PlainText, Role, ShellCommand, VolumePath, parts_of

Limits = Mapping[str, Limit]
Repeats = Annotated[Count, Field(le=100)]
MOST_WINDOWS = 100_000


class Method(Section):
    """Each field's docstring is its entry in the reference. Defaults are part of the agreed method."""

    repeats: Repeats = 1
    """How many times it is measured; 3 with a `baseline`. Fixed beforehand, and every attempt counts."""
    setup: ShellCommand | None = None
    """A command run on the host before each repeat. It must end with status 0."""

    _stated: frozenset[str] = PrivateAttr(frozenset())

    def states(self, key: str) -> bool:
        """Whether the contract wrote this key, rather than leaving it to its default."""
        return key in self._stated

    def marked(self, *roles: Role) -> dict[str, Any]:
        """The keys that have one of these roles and are set, by the names that a contract writes."""
        return {
            field.alias or name: value
            for name, field in type(self).model_fields.items()
            if (value := getattr(self, name))
            and any(part in roles for part in parts_of([field.annotation, *field.metadata]))
        }

    def idle_keys(self) -> set[str]:
        """Keys that have no effect as the others stand, so pages show them as not set."""
        return set()

    def stating(self, keys: frozenset[str]) -> Self:
        self._stated = keys
        return self

    def with_defaults(self, **defaults: Any) -> Self:
        """Fill in keys whose default depends on other keys or on the limits."""
        return self.model_copy(update={key: value for key, value in defaults.items() if not self.states(key)})


class VolumeMethod(Method):
    """For work under a path. The agent's `job.volume()` reads these keys."""

    path: VolumePath
    """A folder on the volume under test."""
    filesystem: PlainText | None = None
    """The type that the mount must have, such as `xfs` or `nfs*`. Checked before anything is written."""
    source: PlainText | None = None
    """The device or export that the mount must come from, such as `/dev/md*`."""
    mount_point: PlainText | None = None
    """Where the mount must be, so that an unmounted folder on the root disk is not measured instead."""


VOLUME_KEYS = frozenset({"path", "filesystem", "source", "mount_point"})


class TimedMethod(Method):
    """For a load that gives a time series."""

    duration: Duration = 60.0
    """How long the load runs, warm-up included. A `sustained_` limit needs it stated."""
    warmup: Pause = Field(default_factory=lambda keys: keys["duration"] / 10)
    """The first part of `duration`, which only peaks and bursts look at. By default a tenth."""
    window: Annotated[Duration, Field(ge=0.1)] = 1.0
    """The time series is cut into windows of this length."""
    peak_window: Duration = Field(default_factory=lambda keys: min(2 * keys["window"], keys["duration"]))
    """A peak is the highest mean over this long. By default two windows."""
    sustain_window: Duration = Field(default_factory=lambda keys: keys["duration"] / 4)
    """A sustained rate is the lowest mean over this long, after warm-up. By default a quarter of `duration`."""

    @property
    def log_step(self) -> float:
        """How often a tool should log: finer than a window, without a long run's log growing large."""
        return max(0.1, min(self.window / 4, self.duration / 20), self.duration / 20_000)

    def check_windows(self, limits: Limits) -> Self:
        """Call from `complete`, and keep what it returns."""
        judged = self.duration - self.warmup
        if judged < 1:
            raise BadKey("duration", "`duration` includes `warmup`, and must leave at least 1 s after it")
        if any(metric.startswith("sustained_") for metric in limits) and not self.states("duration"):
            raise BadKey("duration", "a sustained rate is a promise about a length of time; state `duration`")
        if self.duration > MOST_WINDOWS * self.window:
            raise BadKey("window", f"that is more than the limit of {MOST_WINDOWS:,} windows; lengthen `window`")
        method = self.with_defaults(sustain_window=min(self.sustain_window, judged))
        for key, longest in (("window", judged), ("peak_window", self.duration), ("sustain_window", judged)):
            if getattr(method, key) > longest * (1 + 1e-9):
                raise BadKey(key, f"`{key}` is longer than the {longest:g} s that it is taken from; raise `duration`")
        return method
