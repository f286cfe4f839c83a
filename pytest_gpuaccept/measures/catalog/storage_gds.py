import re
from typing import Annotated

from pydantic import Field

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.fields import Count, Duration, Size, YesNo
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, YES_NO
from ...reasons import Reason, joined
from ...tools.gdsio import fallback_is_off, largest_posix_read, parse_read
from ...verdict.reading import Findings, Label, Part, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..gpu.survey import Index
from ..method import VOLUME_KEYS, Limits, VolumeMethod
from ..rates import covering
from ..storage.trust import Claim, server_note, why_cached
from ..storage.volumes import root_disk_note

MIB, GIB = 1 << 20, 1 << 30
_FELL_BACK = re.compile(r"running in compatib\w+ mode|cufile IO mode: POSIX|using cuFile posix", re.IGNORECASE)
_REFUSAL = re.compile("cufile|register|not supported", re.IGNORECASE)


class GdsMethod(VolumeMethod):
    gpu: Annotated[Index, Field(le=255)] = 0
    """The GPU that is read into, as nvidia-smi numbers it."""
    block_size: Annotated[Size, Field(le=256 * MIB, multiple_of=4096)] = MIB
    """The size of each read."""
    jobs: Annotated[Count, Field(le=128)] = 32
    """Threads, each with a file of its own and one read in flight."""
    working_set: Size = 64 * GIB
    """The data that is written first and then read, for all jobs. A provider's own cache may hold a small one."""
    duration: Annotated[Duration, Field(ge=1, multiple_of=1)] = 20.0
    """How long each repeat reads, in whole seconds."""
    timed: YesNo = False
    """Whether the bandwidth is measured. By default, where there is a limit on it; `repeats` is then 3."""


class Gds(Measure[GdsMethod]):
    """Files of incompressible data are written in full, in a fresh folder under the path. NVIDIA's gdsio reads them
    into a GPU with cuFile's compatibility mode turned off, which gdscheck confirms. GPUDirect Storage is not enabled if
    that read fails and the same read works in compatibility mode."""

    name = "storage.gds"
    method = GdsMethod
    metrics = (
        Metric("enabled", YES_NO, "Whether reads reach the GPU directly, and not through the host's memory."),
        Metric("bandwidth", BANDWIDTH, "Of sequential reads on that direct path.", "higher"),
    )
    tried_on = "no real GPU or gdsio: a stand-in that prints gdsio's published format, over real files"
    location_keys = VOLUME_KEYS | {"gpu"}

    def complete(self, method: GdsMethod, limits: Limits) -> GdsMethod:
        timed = "bandwidth" in limits
        method = method.with_defaults(timed=timed, repeats=3 if timed else method.repeats)
        if timed and not method.timed:
            raise BadKey("timed", "there is a limit on `bandwidth`; remove `timed: no`")
        if timed and method.repeats < 2:
            raise BadKey("repeats", "gdsio gives one figure a run, so an interval needs `repeats` of 2 or more")
        if method.working_set < method.block_size * method.jobs:
            raise BadKey("working_set", "`working_set` must hold at least one block for each job")
        return method

    def footprint(self, method: GdsMethod, context: Context) -> Footprint:
        # The files are written once, for all repeats.
        space = method.working_set if method.timed else method.block_size * method.jobs
        written = space / method.repeats
        seconds = 5 + written / 1e9 + method.duration * method.timed
        return Footprint(seconds, written, loads=("disk",), path=method.path, tools=("gdsio",), space=space)

    def job(self, method: GdsMethod, context: Context) -> JobSpec:
        return JobSpec("gds", method.model_dump(), method.timed * method.working_set / 5e6 + 3 * method.duration + 1200)

    def read_round(self, method: GdsMethod, evidence: Round) -> Findings:
        if "compatible" in evidence.steps:
            return _without_gds(evidence)
        parse_read(evidence.output("direct"))
        doubt = _why_maybe_indirect(method, evidence)
        findings: Findings = {"enabled": Label("yes", doubt)}
        return findings | {"bandwidth": _bandwidth(method, evidence, doubt)} if method.timed else findings


def _why_maybe_indirect(method: GdsMethod, evidence: Round) -> Reason | None:
    if any(_FELL_BACK.search(evidence.text(f"{step}.cufile.log")) for step in ("direct", "gdsio")):
        return Reason(
            "gds_fell_back", t"cuFile's log speaks of its compatibility mode, which we had turned off; upgrade CUDA"
        )
    if not fallback_is_off(evidence.text("gdscheck.stdout")):
        return Reason(
            "gds_fallback_on",
            t"gdscheck does not show the compatibility mode as off; set allow_compat_mode false in cufile.json",
        )
    if method.block_size <= largest_posix_read(evidence.text("gdscheck.stdout")):
        return Reason(
            "gds_small_reads",
            t"cufile.json's posix_gds_min_kb may send such reads through the host's memory; raise `block_size`",
        )
    return None


def _without_gds(evidence: Round) -> Findings:
    try:
        parse_read(evidence.output("compatible"))
    except Unmeasurable as error:
        raise Unmeasurable(
            "gdsio_broken", t"gdsio does not work here even in compatibility mode ({error.why})"
        ) from None
    try:
        parse_read(evidence.output("direct"))
    except Unmeasurable as error:
        if re.search(r"ERROR.*udev", evidence.text("direct.cufile.log")):
            raise Unmeasurable(
                "gds_no_udev", t"cuFile cannot look the volume up; in a container, mount /run/udev"
            ) from None
        if not _cufile_refused(error.why):
            raise
        note = Reason("gds_compatible_only", t"only the compatibility mode works ({error.why})")
        absent = Unknown(Reason("gds_absent", t"GPUDirect Storage does not work on this volume"))
        return {"enabled": Label.yes_no(False, note=note), "bandwidth": absent}
    raise Unmeasurable("gds_unclear", t"gdsio's direct read neither worked nor failed clearly")


def _cufile_refused(why: Reason) -> bool:
    """Whether what gdsio itself said is a refusal by cuFile. A crash or a kill is not one."""
    said = why.values.get("said")
    crashed = why.has("program_killed")
    return isinstance(said, str) and not crashed and "by signal" not in said and bool(_REFUSAL.search(said))


def _bandwidth(method: GdsMethod, evidence: Round, doubt: Reason | None) -> Part:
    read, facts = parse_read(evidence.output("gdsio")), evidence.facts
    # Its clock starts after it has set the GPU up, and its timer before.
    if read.seconds < 0.8 * method.duration - 1:
        why = Reason("gdsio_cut_short", t"gdsio was cut short after {read.seconds:g} s of {method.duration:g} s")
        return Unknown(why)
    moved, mount = read.rate * read.seconds, evidence.mount
    seen = covering(read.seconds, moved, facts["working_set"])
    rate = Reading.exact(read.rate, note=joined(seen, server_note(mount, Claim.DIRECT_READS), root_disk_note(mount)))
    if doubt:
        return rate.may_be_lower(doubt).may_be_higher(doubt)
    cached = why_cached(evidence, Claim.DIRECT_READS, moved, facts["working_set"])
    return rate.may_be_lower(cached) if cached else rate


MEASURE = Gds()
