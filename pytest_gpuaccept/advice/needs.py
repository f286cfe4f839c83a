"""What a contract needs of each host, as questions that `agent/checkup.py` answers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..measures.base import Footprint, Terms
from ..measures.method import VOLUME_KEYS, Method
from ..measures.roles import Role
from ..run.plan import NO_HOST, Measurement, Plan
from .opening import Selection
lazy from ..measures.inference.method import InferenceMethod

Question = dict[str, Any]
# A tool that is there may still not run: a driver is not loaded, or a library is missing.
_PROBES = {"fio": ["--version"], "iperf3": ["--version"], "nvidia-smi": ["-L"]}


@dataclass
class Need:
    question: Question
    clauses: dict[str, None] = field(default_factory=dict)


def needs_of(plan: Plan, selection: Selection) -> dict[str, list[Need]]:
    """The needs of each host. Each question is put once, however many clauses raise it."""
    needs: dict[str, dict[str, Need]] = {}
    for measurement, all_terms, hosts in _work(plan, selection):
        metrics = {each.metric.name for terms in all_terms for each in terms.requirements}
        arms = zip(measurement.terms.rounds, plan.footprints(measurement), strict=True)
        asked = [each for planned, footprint in arms for each in _questions(planned.method, footprint, metrics)]
        capped_by = measurement.terms.measure.capped_by
        asked += [{"kind": "cgroup", "name": name} for metric, name in capped_by.items() if metric in metrics]
        questions = {json.dumps(question): question for question in asked}
        for host in hosts:
            if host != NO_HOST:
                own = needs.setdefault(host, {"": Need({"kind": "spool"})})
                for key, question in questions.items():
                    own.setdefault(key, Need(question)).clauses.update({terms.clause_id: None for terms in all_terms})
    return {host: list(own.values()) for host, own in needs.items()}


def _work(plan: Plan, selection: Selection) -> Iterator[tuple[Measurement, list[Terms], list[str]]]:
    for measurement, all_terms in selection.items():
        yield measurement, all_terms, measurement.hosts
        for terms in plan.repeated_by(measurement.terms):
            hosts = set(plan.hosts_of[terms.clause_id])
            yield plan.measurement_of[terms], [terms], [host for host in measurement.hosts if host in hosts]


def _questions(method: Method, footprint: Footprint, metrics: set[str]) -> Iterator[Question]:
    for tool in footprint.tools:
        yield {"kind": "tool", "names": tool.split("|")}
        yield from ({"kind": "probe", "argv": [name, *_PROBES[name]]} for name in tool.split("|") if name in _PROBES)
    if footprint.pins_memory:
        yield {"kind": "memlock"}
    for path in method.marked(Role.VOLUME).values():
        yield {
            "kind": "volume",
            **dict.fromkeys(sorted(VOLUME_KEYS)),
            **method.model_dump(include=set(VOLUME_KEYS)),
            "path": path,
            "timed": "disk" in footprint.loads,
            "writes": footprint.written > 0,
            "space": int(footprint.written if footprint.space is None else footprint.space),
            "sizes_itself": footprint.sizes_itself,
            "sized": bool(metrics & {"usable", "free"}) and not footprint.written,  # by what the filesystem claims
        }
    if isinstance(method, InferenceMethod):
        parts = urlsplit(method.endpoint)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        yield {"kind": "endpoint", "host": parts.hostname, "port": port, "has_setup": bool(method.setup)}
