"""The shape of a contract file. Methods and limits are checked by each measure's own declaration."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ..language.fields import AnyCase, Duration, Name, Section, Share, Size, Text, Texts, YesNo
from ..language.money import PriceText, parse_price

Tolerance = Annotated[Share, Field(le=0.5)]
Keys = Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]


class Gate(Section):
    id: Name
    """What clauses and `--contract-gate` name it by."""
    title: Text | None = None
    """For the pages."""
    stop_loss: YesNo = True
    """Whether a host that fails here sits out the later gates."""


class CreditTier(Section):
    shortfall: Share
    """The tier applies from this proven shortfall on, as a share of the limit."""
    credit: Share
    """As a share of a month's `fee`."""


def _check_tiers(tiers: list[CreditTier]) -> list[CreditTier]:
    if len({tier.shortfall for tier in tiers}) < len(tiers):
        raise ValueError("two tiers begin at the same shortfall; keep one")
    return sorted(tiers, key=lambda tier: tier.shortfall)


def _check_fee(fee: str) -> str:
    if parse_price(fee).each == "GPU":
        raise ValueError("write it for the whole lease or for one server, like '14,600 USD/month per server'")
    return fee


class Remedy(Section):
    text: Text | None = None
    """The remedy in words. `remedy: TEXT` is short for this."""
    credits: Annotated[list[CreditTier], AfterValidator(_check_tiers)] = Field(default_factory=list)
    """A calendar month earns one credit, by the tier of its worst breach."""
    claim_within: Duration | None = None
    """How long after a breach a claim may be made."""
    claim_from: Annotated[Literal["breach", "month end"], AnyCase] = "breach"
    """Whether `claim_within` runs from the day of the breach, or from the last day of its month."""


class ClauseKeys(Section):
    id: Name
    """Its number in the lease, as text: 4.10 is not 4.1."""
    title: Text | None = None
    """For the pages. By default the measure's name."""
    text: Text | None = None
    """The clause's own words in the lease."""
    gate: Name | None = None
    """The id of one of `gates`."""
    hosts: Texts = Field(default_factory=lambda: ["all"], min_length=1)
    """Names, groups or patterns."""
    measure: Annotated[Text, AnyCase]
    """The name of a measure."""
    method: Keys = Field(default_factory=dict)
    """That measure's keys."""
    require: Keys
    """A limit for each metric."""
    force: Annotated[Literal["guaranteed", "target"], AnyCase] = "guaranteed"
    """A target is measured and shown, and never rejects."""
    scope: Annotated[Literal["each", "total"], AnyCase] = "each"
    """For a total, all hosts start together and their sum is judged."""
    tolerance: Tolerance | None = None
    """Instead of the contract's."""
    each: Keys = Field(default_factory=dict)
    """The clause once for each of these values of a method's key."""
    after: Name | None = None
    """An event that the host must be back from."""
    baseline: Keys | None = None
    """The keys of `method` that differ in the comparison arm, or `clause` and an earlier clause's id."""
    retest: YesNo | None = None
    """Whether `--contract-periodic` runs it. By default it does if the clause is light."""
    remedy: Annotated[Remedy, BeforeValidator(lambda v: {"text": v} if isinstance(v, str) else v)] | None = None
    """What a breach is worth."""


class ContractKeys(Section):
    contract: Text
    """Its title."""
    parties: dict[str, Text] = Field(default_factory=dict)
    """Names by role, such as `customer` and `provider`."""
    servers: Any = None
    """How many distinct machines it is for: a number, or a number for each group."""
    tolerance: Tolerance = 0.0
    """Loosens limits on measured rates and times."""
    fee: Annotated[PriceText, AfterValidator(_check_fee)] | None = None
    """What service credits are shares of: `116,800 USD/month`, or `14,600 USD/month per server`, which credits only
    the servers in breach."""
    credit_cap: Share = 1.0
    """The most that all clauses' credits come to in one month, as a share of `fee`."""
    traffic_cap: Size = 100 * 10**9
    """The most public traffic that one run may cause, over all `network.egress` clauses, hosts, repeats and arms."""
    gates: list[Gate] = Field(default_factory=list)
    """Stages, in the order in which they run."""
    clauses: list[Any] = Field(min_length=1)
    """What is promised."""
