"""What a deployment costs an hour, and so what a token costs."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..errors import BadKey
from ..language.fields import Count, Section, Share
from ..language.money import HOURS_A_MONTH, AmountText, PriceText, parse_amount, parse_price
from ..language.text import listed

OWNING = ("cards", "power", "facility", "network", "storage", "staff")
MILLIONS_AN_HOUR = 3600 / 1e6  # at one token a second


class CostKeys(Section):
    gpus: Count
    """How many GPUs gave the measured throughput. Costs are those of these GPUs together, unless written `per GPU`."""
    utilization: Annotated[Share, Field(gt=0)]
    """The share of the paid time in which the GPUs serve at the measured throughput."""
    rent: PriceText | None = None
    """As in `2.50 USD per GPU-hour` or `14,600 USD/month`. Without it, state all six parts of owning; one may be 0."""
    cards: PriceText | None = None
    """The GPUs and their servers, as in `300,000 USD over 4 years`."""
    power: PriceText | None = None
    """At full load, as in `10 kW at 0.12 USD/kWh` or `876 USD/month`."""
    idle_power: Share = 1.0
    """The share of `power` that is paid while the GPUs idle. By default all of it, which never understates."""
    facility: PriceText | None = None
    """Space and cooling. This and the next three may also be added to a rent."""
    network: PriceText | None = None
    """Switches, ports and traffic."""
    storage: PriceText | None = None
    """Disks and arrays."""
    staff: PriceText | None = None
    """The people who run it."""
    price: AmountText | None = None
    """What a million tokens sell for, or would cost elsewhere; for the break-even point."""
    tokens_per_request: Count | None = None
    """Output tokens, for the cost of a request. By default the mean that was measured."""


@dataclass(frozen=True)
class Costs:
    """`parts` are for an hour at full load. Only the power that idling saves varies with utilization."""

    parts: dict[str, float]
    variable: float
    gpus: int
    currency: str
    price: float | None = None

    @classmethod
    def of(cls, keys: CostKeys) -> Costs:
        prices = {name: parse_price(text) for name in ("rent", *OWNING) if (text := getattr(keys, name))}
        if "rent" in prices and "cards" in prices:
            raise BadKey("cards", "`rent` and `cards` exclude each other; keep one")
        if "rent" not in prices and (absent := [name for name in OWNING if name not in prices]):
            raise BadKey("rent", f"state `rent`, or all six parts of owning; missing: {listed(absent, 6)} (0 will do)")
        for name in (name for name, price in prices.items() if price.each == "server"):
            raise BadKey(name, f"write `{name}` per GPU, or for all {keys.gpus} GPUs together")
        if not any(price.hourly for price in prices.values()):
            raise BadKey(next(iter(prices)), "every cost is zero; state what the GPUs cost")
        sale = parse_amount(keys.price) if keys.price else None
        currencies = {
            name: each.currency for name, each in (*prices.items(), ("price", sale)) if each and each.currency
        }
        first, currency = next(iter(currencies.items()))
        for name in (name for name in currencies if currencies[name] != currency):
            raise BadKey(name, f"`{name}` is in {currencies[name]} and `{first}` in {currency}; use one currency")
        parts = {name: price.hourly * (keys.gpus if price.each else 1) for name, price in prices.items()}
        variable = parts.get("power", 0) * (1 - keys.idle_power)
        return cls(parts, variable, keys.gpus, currency, sale.amount if sale else None)

    @property
    def fixed(self) -> float:
        return sum(self.parts.values()) - self.variable

    def hourly(self, utilization: float) -> float:
        return self.fixed + self.variable * utilization

    def monthly(self, utilization: float) -> float:
        return self.hourly(utilization) * HOURS_A_MONTH

    def per_gpu_hour(self, utilization: float) -> float:
        """For an hour of use, which also pays for the idle ones."""
        return self.hourly(utilization) / (self.gpus * utilization)

    def per_million_tokens(self, throughput: float, utilization: float) -> float:
        return self.hourly(utilization) / (throughput * MILLIONS_AN_HOUR * utilization) if throughput > 0 else math.inf

    def break_even(self, throughput: float) -> float:
        """The utilization at which the tokens earn their cost. Above 1, they never do."""
        earned = (self.price or 0) * throughput * MILLIONS_AN_HOUR - self.variable
        return self.fixed / earned if earned > 0 else math.inf

    def monthly_waiting(self, share: float, utilization: float) -> float:
        """A waiting GPU draws nearly full power, so its busy hours are paid in full."""
        return share * utilization * sum(self.parts.values()) * HOURS_A_MONTH

    def monthly_shortfall(self, throughput: float, promised: float, utilization: float) -> float:
        """The part of the bill that paid for throughput which was not delivered."""
        return max(0.0, 1 - throughput / promised) * self.monthly(utilization)
