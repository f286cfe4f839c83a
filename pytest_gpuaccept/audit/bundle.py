"""Packs a run for the other party: the run unchanged, what failed, and the commands that repeat it."""

import fnmatch
import re
import shlex
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..errors import GpuacceptError
from ..evidence.files import UNFINISHED
from ..language.text import counted, one_line
from ..run.assessment import Assessment
from ..run.folder import RunFolder
from ..run.manifest import MANIFEST, SIGNATURES, names_in
from ..run.record import CaseResult, Results
from .leaks import Detector
from .repeat import scripts_for
from .signatures import NAMESPACE
from .verify import verified

MOST_LEAKS_SHOWN = 20
_README = """\
{title}
Run {run}, begun {started:%Y-%m-%d %H:%M} UTC: {verdict}
SHA-256 of the contract: {sha256}

{failures}

In {run}/
  signoff.html    the results, for reading
  contract.yaml   the clauses and their methods
  evidence/       each tool's command line and unmodified output, by clause, host and repeat

To check that no file has changed:
  (cd {run} && sha256sum --quiet -c {manifest})
{signatures}To derive every verdict again from the evidence, offline, with pytest-gpuaccept {version} or later:
  gpuaccept verify {run}

These checks show that the files agree with each other, and which keys have signed them. They cannot show that the
evidence came from the hosts that it names; repeating a clause does. This file and repeat/ are not signed.
"""
_SIGNATURES = f"""\
To see which key made a signature:
  ssh-keygen -Y check-novalidate -n {NAMESPACE} -s {{run}}/{{file}} < {{run}}/{MANIFEST}
"""


@dataclass(frozen=True)
class Bundle:
    files: int
    scripts: int
    signatures: int


def write_bundle(folder: RunFolder, target: Path, harmless: list[str]) -> Bundle:
    """`harmless` holds patterns of files that only seem to hold a secret."""
    found = verified(folder, "bundled")
    assert found.results
    names = sorted(names_in(folder.path))
    _refuse_secrets(folder.path, names, harmless)
    run = _file_name(found.results.run)
    scripts, failures = _scripts(found.results, found.assessment)
    signature = next((name for name in names if name.startswith(f"{SIGNATURES}/")), None)
    draft = target.with_name(target.name + UNFINISHED)
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            archive.writestr("README.txt", _readme(found.results, run, failures, signature))
            for name, text in scripts.items():
                archive.writestr(name, text.encode(errors="replace"))
            for name in names:
                archive.write(folder.path / name, f"{run}/{name}")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return Bundle(len(names), len(scripts), len(found.signatures))


def _refuse_secrets(folder: Path, names: list[str], harmless: list[str]) -> None:
    """Blanking one out would break the hashes and the signatures, which are the point of a bundle."""
    detector = Detector()
    searched = (name for name in names if not any(fnmatch.fnmatchcase(name, pattern) for pattern in harmless))
    leaks = [
        f"  {one_line(name)}:{leak[0]}: {leak[1]}"
        for name in searched
        if (leak := detector.first_in((folder / name).read_bytes()))
    ]
    if leaks:
        raise GpuacceptError(
            "\n".join(
                [
                    f"nothing was packed, as {counted(len(leaks), 'file')} of the run may hold a secret:",
                    *leaks[:MOST_LEAKS_SHOWN],
                    "Have the clause read it from a file or a variable on the host, and run again. If it is no secret, "
                    "or has been revoked, name the files with --harmless.",
                ]
            )
        )


def _scripts(results: Results, assessment: Assessment | None) -> tuple[dict[str, str], list[str]]:
    """The scripts by name, and the lines that list them under their failures."""
    planned = {case.key: case for case in assessment.plan.cases} if assessment else {}
    failed: dict[tuple[str | None, str], list[CaseResult]] = defaultdict(list)
    for result in results.cases:
        if result.verdict == "fail":
            failed[result.evidence, result.host].append(result)
    scripts: dict[str, str] = {}
    lines: list[str] = []
    for number, failures in enumerate(failed.values(), 1):
        lines += (f"  Clause {each.clause}, {each.metric} on {each.host}: {each.reason}" for each in failures)
        if not (assessment and (case := planned.get(failures[0].id))):
            lines.append("    This release cannot read the clause as it was written; its commands are in job.json.")
            continue
        for host in case.hosts:
            found = scripts_for(assessment, case, failures, host)
            for job, text in found.items():
                stem = f"{number:02}-clause-{case.measurement.id}-{host}{f'-{job}' if len(found) > 1 else ''}"
                name = f"repeat/{_file_name(stem)}.sh"
                scripts[name] = text
                lines.append(f"    {name}")
    return scripts, lines


def _readme(results: Results, run: str, failures: list[str], signature: str | None) -> str:
    heading = (
        "These limits were missed. Under each are scripts with the commands that measured it. Read one, then run or\n"
        "paste it on the host that it names. It needs only the tools that it calls."
    )
    unproven = sum(case.verdict not in ("pass", "fail") for case in results.cases)
    lines = [heading, *failures] if failures else ["No limit was shown to be missed."]
    lines += [f"Neither proven nor breached in this run: {counted(unproven, 'case')}."] if unproven else []
    return _README.format(
        title=one_line(results.contract.title),
        run=run,
        started=results.started,
        verdict=results.verdict,
        sha256=results.contract.sha256,
        failures="\n".join(lines),
        manifest=MANIFEST,
        signatures=_SIGNATURES.format(run=run, file=shlex.quote(one_line(signature))) if signature else "",
        version=one_line(results.version),
    )


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+|^[.-]", "_", text) or "_"
