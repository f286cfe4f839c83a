"""Finds everything that stands between a contract and its verdict, without changing any host."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..agent.site import SMALLEST_SPOOL
from ..collect.inquiry import Inquiry
from ..errors import Unmeasurable
from ..hosts.inventory import Host, Inventory
from ..language.limits import Range
from ..language.text import listed, one_line
from ..language.units import SIZE, show
from ..measures.catalog.host import HIDDEN
from ..measures.catalog.servers import Servers
from ..measures.catalog.soak import SHARE_STORAGE
from ..measures.method import VolumeMethod
from ..measures.storage.trust import why_pooled
from ..measures.storage.volumes import root_disk_note
from ..run.plan import Plan
from .needs import Need, Question, needs_of
from .opening import Selection
from .remedies import how_to_get
from .surroundings import Fault, Level, controller_faults

Answer = dict[str, Any]
LEVELS: tuple[Level, ...] = ("obstacle", "warning", "note")
QUESTIONS_AT_ONCE = 200
ENOUGH_LOCKED = 128 << 20  # the usual low limits are 64 KiB, 8 MiB and 64 MiB
_REASONS_WITHOUT_A_FIX = (
    "ssh_unreachable", "ssh_config_unreadable", "host_key_revoked", "login_command_missing",
    "link_silent", "link_lost", "link_garbled",
)  # fmt: skip


@dataclass
class Finding:
    level: Level
    problem: str
    fix: str
    hosts: list[str] = field(default_factory=list)  # none for the controller
    clauses: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Diagnosis:
    hosts: list[str]
    ready: list[str]
    findings: list[Finding]


def diagnose(plan: Plan, inventory: Inventory, selection: Selection, runs: Path) -> Diagnosis:
    needs = needs_of(plan, selection)
    with contextlib.closing(Inquiry(inventory, runs)) as inquiry:
        per_host = inquiry.at_once(lambda host: list(_examine(inquiry, inventory.hosts[host], needs[host])), needs)
        found = [(fault, [host], ids) for host, faults in zip(needs, per_host, strict=True) for fault, ids in faults]
        hindered = {hosts[0] for (level, _), hosts, _ in found if level == "obstacle"}
        found += _soaks_on_shared_storage(plan, selection, inquiry, hindered)
        found += _missing_volumes(plan, selection, inquiry, hindered)
        boot_ids = {host: inquiry.boot_id(host) for host in needs}
    found += [(fault, [], ids) for fault, ids in controller_faults(plan, inventory, selection)]
    found += _too_few_machines(selection, boot_ids)
    findings = _folded(found)
    hindered = {host for each in findings if each.level == "obstacle" for host in each.hosts}
    return Diagnosis(list(needs), [host for host in needs if host not in hindered], findings)


def _folded(found: list[tuple[Fault, list[str], list[str]]]) -> list[Finding]:
    """One finding for each cause, however many hosts and clauses have it."""
    alike: dict[Fault, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for fault, hosts, clauses in found:
        alike[fault][0].update(dict.fromkeys(hosts))
        alike[fault][1].update(dict.fromkeys(clauses))
    findings = []
    for (level, text), (on, of) in alike.items():
        problem, _, fix = text.partition("; ")
        findings.append(Finding(level, problem, fix, list(on), list(of)))
    return sorted(findings, key=lambda each: LEVELS.index(each.level))


def _examine(inquiry: Inquiry, host: Host, needs: list[Need]) -> Iterator[tuple[Fault, list[str]]]:
    try:
        for first in range(0, len(needs), QUESTIONS_AT_ONCE):
            batch = needs[first : first + QUESTIONS_AT_ONCE]
            answers = inquiry.answers(host.name, [need.question for need in batch])
            for need, answer in zip(batch, answers, strict=True):
                for fault in _READERS[need.question["kind"]](need.question, answer, host):
                    yield fault, list(need.clauses)
    except Unmeasurable as error:
        needs_fix = any(map(error.why.has, _REASONS_WITHOUT_A_FIX))
        fix = "; check that it is up, and its entry in the hosts file" if needs_fix else ""
        yield ("obstacle", f"{error}{fix}"), []


def _spool(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    if "place" not in answer:
        yield "obstacle", answer.get("fault", "the folder for jobs does not answer; set `workdir` in the hosts file")
        return
    if answer["available"] is not None and answer["available"] < SMALLEST_SPOOL:
        free = show(answer["available"], SIZE)
        yield "obstacle", f"{answer['place']} has {free} free for the jobs' output; free some, or set `workdir`"
    if answer["noexec"] and host.tools:
        yield "obstacle", f"handed-over tools cannot run from {answer['place']}; set `workdir` in the hosts file"
    for run in answer["runs"]:
        yield "warning", f"run {run} still has jobs here; wait for it, or end it with `gpuaccept stop`"


def _is_handed_over(folder: Path | None, name: str) -> bool:
    places = [folder / "bin" / name, folder / name] if folder else []
    return any(place.is_file() and os.access(place, os.X_OK) for place in places)


def _tool(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    names = question["names"]
    if answer.get("hung"):
        yield "obstacle", "a folder on the PATH does not answer; check for a dead network mount"
    elif not answer.get("path") and not any(_is_handed_over(host.tools, name) for name in names):
        missing = f"{names[0]} is not" if len(names) == 1 else f"none of {', '.join(names)} is"
        yield "obstacle", f"{missing} on the host; {how_to_get(names[0])}"


def _probe(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    tool, command = question["argv"][0], " ".join(question["argv"])
    if not answer or _is_handed_over(host.tools, tool):
        return
    said = one_line(answer.get("output") or answer.get("fault") or "it does not answer", 160).replace("; ", ", ")
    if answer.get("exit") != 0:
        fix = "have the provider repair the driver" if tool.endswith("-smi") else how_to_get(tool)
        yield "obstacle", f"`{command}` fails ({said}); {fix}"
    elif re.match(r"fio-[012]\.", said):
        yield "obstacle", f"{said} is too old, as fio 3 is needed; {how_to_get(tool)}"


def _volume(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    if answer.get("hung"):
        yield "obstacle", f"{question['path']} does not answer; check its server, and mount it again"
        return
    for fault in answer.get("faults", [answer.get("fault")]):
        yield "obstacle", fault
    if not (mount := answer.get("mount")):
        return
    if (note := root_disk_note(mount)) and not question["mount_point"]:
        yield "warning", f"{note}; mount the volume, or state `mount_point: /` if the root disk is meant"
    if question["sized"] and mount["memory"]:
        yield "obstacle", f"{mount['path']} is in memory ({mount['type']}), not on storage; name a path on the volume"
    elif question["sized"] and (pooled := why_pooled(mount)):
        thin = mount.get("thin")
        within = f", which writes at most the {show(thin['room'], SIZE)} known to be free behind it" if thin else ""
        yield "obstacle", f"the size of {mount['path']} cannot pass: {pooled}; add `prove: yes` to `method`{within}"


def _endpoint(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    if answer:
        why = answer.get("fault", "no answer")
        problem = f"nothing answers at {question['host']}:{question['port']} ({re.sub(r'^.Errno -?[0-9]+. ', '', why)})"
        if question["has_setup"]:
            yield "note", f"{problem}; that is in order if the clause's `setup` starts the server"
        else:
            yield "obstacle", f"{problem}; start the model server, or correct `endpoint`"


def _cgroup(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    if answer.get("hidden"):
        yield "obstacle", f"a limit on CPUs or memory cannot pass, as {HIDDEN}"


def _memlock(question: Question, answer: Answer, host: Host) -> Iterator[Fault]:
    if (most := answer.get("most")) is not None and most < ENOUGH_LOCKED:
        fix = "set memlock to unlimited in /etc/security/limits.conf, or give Docker `--ulimit memlock=-1`"
        yield "obstacle", f"`ulimit -l` lets RDMA pin only {show(most, SIZE, trim=True)}; {fix}"


_READERS: dict[str, Callable[[Question, Answer, Host], Iterator[Fault]]] = {
    "spool": _spool, "tool": _tool, "probe": _probe, "volume": _volume, "endpoint": _endpoint, "cgroup": _cgroup,
    "memlock": _memlock,
}  # fmt: skip


def _soaks_on_shared_storage(
    plan: Plan, selection: Selection, inquiry: Inquiry, hindered: set[str]
) -> Iterator[tuple[Fault, list[str], list[str]]]:
    for soak in selection:
        hosts = [host for host in soak.hosts if host not in hindered]
        for queue in inquiry.queues(hosts, plan.repeated_footprints(soak.terms)):
            if len(queue) > 1:
                yield ("obstacle", f"these hosts {SHARE_STORAGE}"), queue, [soak.clause.id]


def _missing_volumes(
    plan: Plan, selection: Selection, inquiry: Inquiry, hindered: set[str]
) -> Iterator[tuple[Fault, list[str], list[str]]]:
    for each in selection:
        if isinstance(each.terms.method, VolumeMethod) and each.terms.method.mount_point:
            continue
        hosts = [host for host in each.hosts if host not in hindered]
        for path, volume in inquiry.mounted_elsewhere(hosts, plan.footprints(each)).items():
            problem = f"the volume is missing at {path}, where {volume['host']} has one"
            fix = "have it mounted, or state `mount_point: /*` if either will do"
            yield ("obstacle", f"{problem}; {fix}"), volume["lacking"], [each.clause.id]


def _too_few_machines(
    selection: Selection, boot_ids: dict[str, str | None]
) -> Iterator[tuple[Fault, list[str], list[str]]]:
    for each in selection:
        if not isinstance(each.terms.measure, Servers):
            continue
        machines = defaultdict(list)
        for host in each.hosts:
            machines[boot_ids[host] or host].append(host)
        limit = each.terms.requirements[0].limit
        if isinstance(limit, Range) and len(machines) < limit.low:
            twins = next((f" ({listed(hosts)} are one)" for hosts in machines.values() if len(hosts) > 1), "")
            problem = f"the contract is for {limit} servers, and the hosts file leads to {len(machines):,}{twins}"
            yield ("obstacle", f"{problem}; list every leased server there"), [], [each.clause.id]
