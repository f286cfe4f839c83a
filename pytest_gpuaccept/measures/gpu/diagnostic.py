"""What DCGM's diagnostic proves. Only a fault of the hardware is a failure, and only a test that ran is a pass."""

import re

from ...errors import Unmeasurable
from ...evidence.round import Round
from ...language.text import listed
from ...reasons import Reason
from ...tools.dcgmi import Result, parse_results
from ...verdict.reading import Label, Unknown
from .survey import Survey

_HARDWARE_IN_DEPLOYMENT = re.compile("remap|retire|inforom|sram", re.IGNORECASE)
_COULD_NOT_RUN = re.compile(
    "out of memory|alloc|permission|librar|driver version|api call|cuda (api|context|device)|abort|process"
    "|internal error|could not query|unable to",
    re.IGNORECASE,
)
# Of dcgm_errors.h: faults of memory, cooling, PCIe and NVLink, and too low a speed.
_HARDWARE_ERRORS = frozenset(
    (*range(3, 11), *range(13, 17), 30, 31, *range(40, 44), 45, 46, 50, 52, 57, 58, 62, 70, 71, 79, 80, 81,
     *range(83, 88), 98, 99, 100, *range(102, 108), 109, 110, 111, *range(113, 117), *range(118, 122),
     *range(125, 129), 132)
)  # fmt: skip


def diagnostic(evidence: Round, survey: Survey) -> Label | Unknown:
    if "dcgmi" not in evidence.steps:
        return Unknown(Reason("dcgmi_missing", t"dcgmi is not on this host; install DCGM, and start its nv-hostengine"))
    try:
        # It ends with an error status when a test fails, too.
        printed = evidence.text("dcgmi.stdout")
        results = parse_results(printed if "Diagnostic" in printed else evidence.output("dcgmi"))
    except Unmeasurable as error:
        return Unknown(error.why)
    if fault := next((each for each in results if each.status == "fail" and _blames_hardware(each)), None):
        return Label("fail", subject=_subject(fault), note=_words(fault))
    # NVIDIA's end-user diagnostic is a separate download, and is listed as skipped without it.
    results = [each for each in results if not (each.status == "skip" and each.test.lower().startswith("eud"))]
    if other := min((each for each in results if each.status != "pass"), key=_mildness, default=None):
        result = _words(other)
        if other.status == "fail":
            why = Reason("dcgmi_set_up", t"the host's set-up may be the cause ({result})")
        else:
            why = Reason("dcgmi_no_proof", t"that proves nothing either way ({result})")
        return Label(other.status, why, _subject(other))
    tested = {gpu for each in results for gpu in each.gpus}
    if tested and len(tested) < len(survey.gpus):
        return Label(
            "pass", Reason("dcgmi_some_gpus", t"only {len(tested)} of the {len(survey.gpus)} GPUs were tested")
        )
    if status := evidence.steps["dcgmi"].get("exit"):
        return Label("pass", Reason("dcgmi_status", t"dcgmi ended with status {status}"))
    if evidence.record["args"]["diagnostic_level"] > 1 and all(each.category == "Deployment" for each in results):
        return Label(
            "pass",
            Reason(
                "dcgmi_software_only", t"only the software was tested; install DCGM's plug-ins for this CUDA version"
            ),
        )
    tests = listed(dict.fromkeys(each.test for each in results), 8)
    return Label("pass", note=Reason("dcgmi_ran", t"it ran {tests}"))


def _blames_hardware(result: Result) -> bool:
    if result.error_ids or not result.warned:
        return bool(result.error_ids & _HARDWARE_ERRORS)
    if result.category == "Deployment":  # persistence mode, permissions and the like
        return bool(_HARDWARE_IN_DEPLOYMENT.search(result.said) and not _COULD_NOT_RUN.search(result.said))
    return bool(result.gpus) and not _COULD_NOT_RUN.search(result.said)


def _mildness(result: Result) -> tuple[bool, bool]:
    return result.status != "fail", not result.said


def _subject(result: Result) -> str:
    return f"GPU {min(result.gpus)}" if len(result.gpus) == 1 else ""


def _words(result: Result) -> Reason:
    if result.said:
        return Reason("dcgmi_test_says", t"the {result.test} test says: {result.said}")
    return Reason("dcgmi_test", t"the {result.test} test")
