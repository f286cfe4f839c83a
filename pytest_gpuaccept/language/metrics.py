"""What a measure declares about each thing that a limit can be put on."""

from dataclasses import dataclass
from typing import Literal

from .units import BANDWIDTH, FLOPS, IOPS, RATE, TIME, TOKEN_RATE, Dimension


@dataclass(frozen=True)
class Metric:
    name: str
    dimension: Dimension
    meaning: str
    better: Literal["higher", "lower"] | None = None  # how a bare quantity is read; None reads it as `exactly`
    choices: tuple[str, ...] = ()  # every value that a text metric can take, where that is known
    over_time: bool = False  # its reading has windows, so it takes "99% of the time"
    adds_up: bool = False  # it can be judged with `scope: total`
    optional_prefixes: tuple[str, ...] = ()  # leading words that a text limit may leave out

    @property
    def takes_tolerance(self) -> bool:
        return self.dimension in (BANDWIDTH, FLOPS, IOPS, RATE, TIME, TOKEN_RATE)
