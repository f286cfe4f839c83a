"""Holds run.json to the contract and the evidence. Whoever forges it can recompute SHA256SUMS too."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..contract.agreed import method_changes
from ..contract.load import read_contract
from ..errors import GpuacceptError
from ..evidence.files import read_json
from ..evidence.round import RECORD
from ..language.text import counted, listed
from ..language.yamlfile import YamlFile
from ..measures.base import PlannedRound
from ..run.assessment import Assessment
from ..run.plan import Measurement

CLOCK_SLACK_SECONDS = 86400  # hosts keep their own time
_ROUND = re.compile(r"(evidence/[^/]+/[^/]+/(?:main|baseline)-\d+(?:\.[^/]+)?)/job\.json")


@dataclass(frozen=True)
class _Filed:
    """One of the plan's rounds, or a job that served it, as it was recorded."""

    place: str
    measurement: Measurement
    host: str
    planned: PlannedRound
    record: dict[str, Any]
    borrowed: bool


class Crosscheck:
    def __init__(self, assessment: Assessment, hashes: dict[str, str], has_annex: bool) -> None:
        """With `has_annex`, run.json has been held to the signed methods, so today's defaults do not matter."""
        self._assessment, self._hashes, self._has_annex = assessment, hashes, has_annex
        self._record, self._plan = assessment.record, assessment.plan

    def faults(self) -> Iterator[str]:
        """What no run would have written."""
        contract = self._plan.contract
        if contract.title and contract.title != self._record.contract.title:
            yield "contract.yaml is not the contract that run.json names"
        for clause, key, recorded, written in method_changes(self._record.methods, contract.methods):
            yield f"clause {clause}: run.json has `{key}` as {recorded!r}, but the contract says {written!r}"
        yield from self._unaccounted()
        yield from self._other_methods()
        yield from self._copies()

    def doubts(self) -> Iterator[str]:
        """What may be genuine, though nothing here confirms it."""
        for sentence in (sentence for sentence, in_evidence in self._other_defaults if not in_evidence):
            yield f"{sentence}; if that was agreed, give --contract, with its .methods.json beside it"
        if self._record.finished:
            result = self._assessment.result
            for case in (case for case in self._plan.cases if result(case).why["code"] == "not_reached"):
                yield f"run.json says that the run is finished, but {case.key} has no evidence, and no reason for it"
        began, ended = self._record.started.timestamp(), (self._record.ended or self._record.started).timestamp()
        times = [each.record["started"] for each in self._filed if "host" in each.record and not each.borrowed]
        if times and not any(began - CLOCK_SLACK_SECONDS < time < ended + CLOCK_SLACK_SECONDS for time in times):
            yield "run.json is dated more than a day from all the evidence: its date or every host's clock is wrong"

    def notes(self) -> Iterator[str]:
        """What is genuine, but what the other party should know."""
        yield from (sentence for sentence, in_evidence in self._other_defaults if in_evidence)
        # Clauses may share a measurement, so evidence can speak to a case that the run left out.
        assessment = self._assessment
        measured = {(each.measurement, each.host) for each in self._filed if not each.borrowed}
        left_out = [case for case in self._plan.cases if not assessment.is_selected(case)]
        if left_out := [case for case in left_out if (case.measurement, case.hosts[0]) in measured]:
            whole = Assessment(assessment.folder, self._record.model_copy(update={"selected": None}), self._plan)
            if failing := [case.key for case in left_out if whole.result(case).verdict == "fail"]:
                yield f"the run deselected {counted(len(failing), 'case')} that its evidence fails: {listed(failing)}"

    @cached_property
    def _places(self) -> list[str]:
        """The folders of all rounds in the evidence, planned or not."""
        return [match[1] for name in self._hashes if (match := _ROUND.fullmatch(name))]

    @cached_property
    def _filed(self) -> list[_Filed]:
        folder, filed = self._assessment.folder, []
        directories = {
            folder.evidence_dir(measurement.id, host, borrowed).folder: (measurement, host, borrowed)
            for measurement in self._plan.measurements
            for host in measurement.hosts
            for borrowed in (False, True)
        }
        for place in self._places:
            path = folder.path / place
            if path.parent in directories:
                measurement, host, borrowed = directories[path.parent]
                for planned in (each for each in measurement.terms.rounds if each.name == path.name.partition(".")[0]):
                    filed.append(_Filed(place, measurement, host, planned, read_json(path / RECORD, {}), borrowed))
        return filed

    @cached_property
    def _other_defaults(self) -> list[tuple[str, bool]]:
        """Keys that the contract leaves open and run.json fills otherwise than this release, as an earlier one may
        have; and whether the jobs' own records show them."""
        if self._has_annex:
            return []
        contract, found = self._plan.contract, []
        defaults = read_contract(YamlFile(contract.file.name, contract.file.content)).methods
        for clause, key, default, used in method_changes(defaults, contract.methods):
            measurements = {self._plan.measurement_of[terms] for terms in contract.terms(clause)}
            jobs = [each.record.get("args", {}) for each in self._filed if each.measurement in measurements]
            sentence = f"clause {clause} leaves `{key}` to its default of {default!r}, but run.json has {used!r}"
            found.append((sentence, all(key in args for args in jobs)))
        return found

    def _unaccounted(self) -> Iterator[str]:
        """A host, a repeat or a case that was struck from run.json leaves its evidence behind."""
        # Which hosts are counted as servers differs between releases, and leaving one out flatters nobody.
        excused = {clause.id for clause in self._plan.contract.clauses if not clause.variants or clause.counts_servers}
        for place in sorted(set(self._places) - {each.place for each in self._filed}):
            if place.split("/")[1].partition("~")[0] not in excused:
                yield f"{place} is of a host, clause or repeat that run.json leaves out"
        chosen = [case for case in self._plan.cases if self._assessment.is_selected(case)]
        wanted = {(case.measurement, host) for case in chosen for host in case.hosts}
        for each in self._filed:
            if not each.borrowed and (each.measurement, each.host) not in wanted:
                yield f"{each.place} was measured, but run.json says that no case of it was selected"

    def _other_methods(self) -> Iterator[str]:
        for each in self._filed:
            method, args = json.loads(each.planned.method.model_dump_json()), each.record.get("args", {})
            if differing := [key for key in method if key in args and args[key] != method[key]]:
                stated = {key: value for key, value in method.items() if value is not None}
                expected = self._job_args(each) or stated
                for key in (key for key in differing if key in expected and args[key] != expected[key]):
                    yield f"{each.place} was measured with `{key}` as {args[key]!r}, not the method's {method[key]!r}"

    def _job_args(self, filed: _Filed) -> dict[str, Any]:
        """A measure may hand a key to its job in another form. Empty where the job cannot be worked out offline."""
        context = replace(self._plan.context(filed.measurement.clause, filed.host), hosts=filed.measurement.hosts)
        try:
            return dict(json.loads(json.dumps(filed.measurement.terms.measure.job(filed.planned.method, context).args)))
        except NotImplementedError, GpuacceptError, OSError, ValueError:
            return {}

    def _copies(self) -> Iterator[str]:
        """A job's record holds its start to the microsecond, so no two are alike."""
        places = defaultdict(list)
        for each in (each for each in self._filed if "host" in each.record):
            places[self._hashes[f"{each.place}/{RECORD}"]].append(each.place)
        yield from (f"{listed(alike)} are copies of one round" for alike in places.values() if len(alike) > 1)
