"""`dcgmi diag -j`, in the layouts of DCGM 2 to 4."""

import re
from dataclasses import dataclass
from typing import Any

from ..errors import Unmeasurable
from ..language.text import one_line
from .gpus import first_json, sections, within


@dataclass(frozen=True)
class Result:
    category: str
    test: str
    gpus: frozenset[int]  # empty where it is about the host
    status: str  # "pass", "fail", "warn", "skip" or whatever else it said, in small letters
    said: str
    warned: bool  # `said` is its warnings, and not a mere remark
    error_ids: frozenset[int]  # as in dcgm_errors.h; older releases give none


def parse_results(text: str) -> list[Result]:
    document = first_json(text, "dcgmi")
    report = within(document, "DCGM Diagnostic") or within(document, "DCGM GPU Diagnostic")
    if fault := within(report, "runtime_error") or within(document, "runtime_error"):
        raise Unmeasurable("dcgmi_could_not_run", t"dcgmi could not run its diagnostic: {one_line(str(fault))}")
    results = []
    for category in sections(within(report, "test_categories")):
        for test in sections(category.get("tests")):
            # A test with no results did not pass, and a summary may hold a fault that is no one GPU's.
            entries = (sections(test.get("results")) or [{}]) + sections([test.get("test_summary")])
            results += [_result(str(category.get("category")), str(test.get("name")), entry) for entry in entries]
    if not results:
        raise Unmeasurable("dcgmi_no_tests", t"dcgmi's report holds no tests")
    return results


def _result(category: str, test: str, entry: dict[str, Any]) -> Result:
    named = entry.get("gpu_ids", entry.get("gpu_id", entry.get("entity_id", "")))
    gpus = re.findall(r"\b\d{1,4}\b", str(named), re.ASCII) if entry.get("entity_group", "GPU") == "GPU" else []
    warnings = entry.get("warnings")
    notes = warnings or entry.get("info") or []
    ids = frozenset(each["error_id"] for each in sections(warnings) if type(each.get("error_id")) is int)
    texts = [within(note, "warning") or note for note in (notes if isinstance(notes, list) else [notes])]
    said, status = one_line(" ".join(map(str, texts)), 240), one_line(str(entry.get("status", "absent")), 20).lower()
    where = frozenset(map(int, gpus))
    return Result(one_line(category, 40), one_line(test, 60), where, status, said, bool(warnings), ids)
