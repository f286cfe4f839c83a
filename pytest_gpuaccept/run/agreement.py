"""What the contract promised, as results.json keeps it: enough to decide and claim without reading the contract."""

import math
from collections.abc import Mapping
from functools import cached_property

from pydantic import Field

from ..language import units
from ..language.limits import Limit, Range
from ..language.metrics import Metric
from ..language.money import money, parse_price
from .plan import Plan
from .stored import Stored

_DIMENSIONS = {
    "size": units.SIZE,
    "bandwidth": units.BANDWIDTH,
    "port rate": units.PORT_RATE,
    "time": units.TIME,
    "iops": units.IOPS,
    "power": units.POWER,
    "flops": units.FLOPS,
    "token rate": units.TOKEN_RATE,
    "rate": units.RATE,
    "share": units.SHARE,
    "count": units.COUNT,
    "number": units.NUMBER,
}


class Bounds(Stored):
    """A limit on an amount, in base units and with its tolerance. An open end is null."""

    text: str
    worked_out: str
    low: float | None
    high: float | None
    strict: bool
    relative: bool
    unit: str  # the one that it is shown in
    dimension: str  # a key of _DIMENSIONS, or else a currency

    @classmethod
    def of(cls, limit: Limit, metric: Metric) -> Bounds | None:
        if not isinstance(limit, Range):
            return None
        low, high = (end if math.isfinite(end) else None for end in (limit.low, limit.high))
        name = next((name for name, each in _DIMENSIONS.items() if each is metric.dimension), metric.dimension.base)
        return cls(**vars(limit) | {"low": low, "high": high}, dimension=name)

    @cached_property
    def range(self) -> Range:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return Range(self.text, low, high, self.strict, self.unit, self.relative, worked_out=self.worked_out)

    @cached_property
    def metric(self) -> Metric:
        return Metric("", _DIMENSIONS.get(self.dimension) or money(self.dimension), "")


class AgreedLimit(Stored):
    metric: str
    variant: dict[str, int | str]
    bounds: Bounds | None


class AgreedTier(Stored):
    shortfall: float
    credit: float


class AgreedRemedy(Stored):
    text: str | None = None
    credits: list[AgreedTier] = Field(default_factory=list)
    claim_within: float | None = None
    claim_from: str = "breach"


class AgreedClause(Stored):
    id: str
    title: str | None = None
    text: str | None = None
    gate: str | None = None
    measure: str
    after: str | None = None
    total_of: list[str] = Field(default_factory=list)  # the hosts, where the scope is `total`
    remedy: AgreedRemedy | None = None
    limits: list[AgreedLimit] = Field(default_factory=list)

    @property
    def heading(self) -> str:
        return self.title or self.measure

    def bounds(self, metric: str, variant: Mapping[str, int | str]) -> Bounds | None:
        return next((each.bounds for each in self.limits if (each.metric, each.variant) == (metric, variant)), None)


class AgreedGate(Stored):
    id: str
    title: str | None = None


class Fee(Stored):
    monthly: float
    currency: str
    per_server: bool

    @classmethod
    def of(cls, text: str | None) -> Fee | None:
        price = parse_price(text) if text else None
        return cls(monthly=price.monthly, currency=price.currency, per_server=bool(price.each)) if price else None


class Agreement(Stored):
    parties: dict[str, str]
    fee: Fee | None
    credit_cap: float
    gates: list[AgreedGate]
    clauses: list[AgreedClause]

    @cached_property
    def by_id(self) -> dict[str, AgreedClause]:
        return {clause.id: clause for clause in self.clauses}


def stored_variant(variant: Mapping[str, str]) -> dict[str, int | str]:
    return {key: int(value) if value.isascii() and value.isdigit() else value for key, value in variant.items()}


def agreement_of(plan: Plan) -> Agreement:
    keys = plan.contract.keys
    clauses = [
        AgreedClause(
            **clause.keys.model_dump(include=set(AgreedClause.model_fields)),
            total_of=plan.hosts_of.get(clause.id, []) if clause.total else [],
            limits=[
                AgreedLimit(
                    metric=each.metric.name,
                    variant=stored_variant(terms.variant),
                    bounds=Bounds.of(each.limit, each.metric),
                )
                for terms in clause.variants
                for each in terms.requirements
            ],
        )
        for clause in plan.contract.clauses
    ]
    gates = [AgreedGate(id=gate.id, title=gate.title) for gate in plan.contract.gates]
    return Agreement(
        parties=keys.parties, fee=Fee.of(keys.fee), credit_cap=keys.credit_cap, gates=gates, clauses=clauses
    )
