"""Obstacles on the controller's side: documents, secrets and the commands of events."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from ..collect.trigger import missing_variables
from ..hosts.events import Event
from ..hosts.inventory import Inventory
from ..language.text import typed_path
from ..measures.roles import Role
from ..run.plan import Measurement, Plan
from .opening import Selection
lazy from ..measures.catalog.attestation import AttestationMethod

Level = Literal["obstacle", "warning", "note"]
Fault = tuple[Level, str]
"""Its text is `problem; fix`, as every error of a run is."""
_SHELL_WORDS = {"cd", "export", "for", "if", "while", "case", "set", "source", "exec", "exit", "eval", "until", "."}


def controller_faults(plan: Plan, inventory: Inventory, selection: Selection) -> Iterator[tuple[Fault, list[str]]]:
    """Each fault on the controller, with the clauses that it hinders."""
    for measurement, all_terms in selection.items():
        clauses = [terms.clause_id for terms in all_terms]
        yield from ((fault, clauses) for fault in _faults(plan, inventory, measurement))


def _faults(plan: Plan, inventory: Inventory, measurement: Measurement) -> Iterator[Fault]:
    terms = measurement.terms
    for method in filter(None, (terms.method, terms.baseline)):
        if isinstance(method, AttestationMethod) and not (plan.folder / typed_path(name := method.document)).is_file():
            yield "obstacle", f"the document {name} is not on file; get it from the provider and put it in place"
        yield from _unset(method.marked(Role.SECRET).values())
    if event := measurement.event:
        yield from _event(event, inventory.events[event], inventory.folder)
    if plan.disruption(measurement):
        yield "note", "disruptive clauses are left out by default; read `gpuaccept plan`, then add --contract-disrupt"


def _unset(variables: Iterable[str]) -> Iterator[Fault]:
    for name in variables:
        if not os.environ.get(name):
            yield "obstacle", f"the environment variable {name} is not set; export it before the run"


def _event(name: str, event: Event, folder: Path) -> Iterator[Fault]:
    if event.manual:
        yield "note", f"the event {name} is manual, so the run pauses there; finish it with --contract-resume"
    if event.http:
        yield from _unset(missing_variables(event))
    for command in filter(None, (event.run, event.locate)):
        # Only a plain first word can be looked up without running the shell.
        program = re.match(r"\s*([\w./+-]+)(\s|$)", command)
        if program and program[1] not in _SHELL_WORDS:
            place = str(folder / program[1]) if "/" in program[1] else program[1]
            if not shutil.which(place):
                yield "obstacle", f"the event {name} runs {program[1]}, which this machine lacks; install it"
