"""run.json and results.json. Both are stored by users, so every later release must open them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from ..reasons import Explanation, Reason, Why
from ..verdict.rule import Verdict
from .agreement import Agreement
from .build import build_id
from .plan import Roster
from .stored import Stored

FORMAT = 2
Decision = Literal["accepted", "rejected", "incomplete"]


class ContractRef(Stored):
    title: str
    file: str
    sha256: str


class RunRecord(Stored):
    """With the contract and the evidence, all that the results are derived from."""

    format: int = FORMAT
    id: str
    version: str
    build: str = Field(default_factory=build_id)  # the one that wrote the results; empty in format 1
    started: datetime
    ended: datetime | None = None
    finished: bool = False  # nothing is left for --contract-resume
    previous: str | None = None  # the run before it, so that none can be taken out of the row unnoticed
    periodic: bool = False
    hosts_file: str | None = None  # relative to the run's folder, for `gpuaccept status` and `stop`
    contract: ContractRef
    roster: Roster
    methods: dict[str, list[dict[str, Any]]]
    selected: list[str] | None = None  # the keys of the cases to run; None for all
    withheld: dict[str, dict[str, Explanation]] = Field(default_factory=dict)  # why not, by measurement and host
    revised: list[Explanation] = Field(default_factory=list)  # what its measures do otherwise than at the annex


class CaseResult(Stored):
    """Numbers are in base units. An open end of an interval is null."""

    id: str
    clause: str
    metric: str
    host: str
    gate: str | None
    variant: dict[str, int | str]
    force: str
    measure: str
    limit: str
    verdict: Verdict
    reason: str  # the sentence made from the next three
    why: Why
    subject: str = ""  # the GPU, port or host that it is about, where there are several
    note: Why | None = None
    value: float | str | None = None
    low: float | None = None
    high: float | None = None
    unit: str = ""
    shown: str = ""
    interval: str = ""
    margin: float | None = None
    measured: float | None = None  # the two arms, where `value` is their ratio
    baseline: float | None = None
    measured_at: datetime | None = None
    evidence: str | None = None  # a folder within the run's
    behind: float | None = None  # how far it trails its group's median, where that is notable

    @property
    def guaranteed(self) -> bool:
        return self.force == "guaranteed"

    @property
    def selected(self) -> bool:
        return self.why["code"] != "deselected"

    def ending(self, verdict: Verdict, why: Reason) -> CaseResult:
        """The same case with another verdict, and without the figures that no longer stand."""
        figures = dict.fromkeys(("value", "low", "high", "margin", "measured", "baseline", "behind", "note"))
        words = {"reason": str(why), "why": why.as_data(), "subject": "", "shown": "", "interval": ""}
        return self.model_copy(update={"verdict": verdict, **words, **figures})


class Results(Stored):
    format: int = FORMAT
    verdict: Decision
    run: str
    version: str
    build: str
    contract: ContractRef
    started: datetime
    ended: datetime | None
    periodic: bool = False
    identity: dict[str, dict[str, str]] = Field(default_factory=dict)  # by host: what would show a swap
    agreement: Agreement
    cases: list[CaseResult]


def decision(cases: Iterable[CaseResult]) -> Decision:
    verdicts = {case.verdict for case in cases if case.guaranteed}
    return "rejected" if "fail" in verdicts else "accepted" if verdicts == {"pass"} else "incomplete"
