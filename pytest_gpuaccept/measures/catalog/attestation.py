import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.fields import Text, Texts
from ...language.metrics import Metric
from ...language.text import plain, quoted, typed_path
from ...language.units import YES_NO
from ...reasons import Reason
from ...verdict.reading import Findings, Label
from ..base import Collector, Measure
from ..method import Method
from ..roles import LocalFile, Role

LARGEST_MIB = 64


class AttestationMethod(Method):
    document: LocalFile
    """The provider's statement, as a file relative to the contract. It is copied into the evidence."""
    sha256: Annotated[Text, Field(pattern="^[0-9a-fA-F]{64}$"), Role.PLAIN] | None = None
    """The hash that the document must have, where it was agreed beforehand."""
    contains: Annotated[Texts, Role.PLAIN] = Field(default_factory=list)
    """Phrases that a plain-text document must hold, in any letter case."""


class Attestation(Measure[AttestationMethod]):
    """Nothing is measured: the clause rests on a document, which is copied into the evidence with its hash. The case
    shows that the document is on file, and those who sign answer for what it says."""

    name = "attestation"
    method = AttestationMethod
    metrics = (Metric("attested", YES_NO, "Whether the agreed document is on file."),)
    tried_on = "real files"
    on_hosts = False
    unattended = False

    def collect(self, collector: Collector) -> None:
        def file_document(host: str) -> None:
            for planned in collector.rounds:
                path = collector.context.folder / typed_path(planned.method.document)
                collector.store(host, planned.name, {"name": path.name}, {"document": _content(path)})

        collector.at_once(file_document, collector.hosts)

    def read_round(self, method: AttestationMethod, evidence: Round) -> Findings:
        name, digest = evidence.facts["name"], hashlib.sha256(evidence.content("document")).hexdigest()
        if method.sha256 and digest != method.sha256.lower():
            raise Unmeasurable("other_document", t"{name} is not the agreed document: its SHA-256 is {digest}")
        text = plain(evidence.text("document")).casefold() if method.contains else ""
        absent = [phrase for phrase in method.contains if plain(phrase).casefold() not in text]
        doubt = None
        if absent:
            doubt = Reason(
                "phrase_absent", t"{quoted(absent[0])} was not found in it; read it, or file it as plain text"
            )
        note = Reason("by_document", t"by {name} (SHA-256 {digest[:16]}…), not by measurement")
        return {"attested": Label("yes", doubt, note=note)}


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise Unmeasurable(
            "no_document", t"the document {path.name} is not on file; get it from the provider and put it in place"
        )
    if not 0 < path.stat().st_size <= LARGEST_MIB << 20:
        raise Unmeasurable(
            "document_size", t"the document {path.name} is empty, or over the limit of {LARGEST_MIB} MiB"
        )
    try:
        return path.read_bytes()
    except OSError as error:
        raise Unmeasurable(
            "document_unreadable", t"the document {path.name} cannot be read: {error.strerror}"
        ) from None


MEASURE = Attestation()
