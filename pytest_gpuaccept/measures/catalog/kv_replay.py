import hashlib
from collections.abc import Mapping
from typing import Any

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.metrics import Metric
from ...language.units import BANDWIDTH, SHARE, SIZE, TIME, show
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Label, Reading, Unknown
from ..base import Context, Footprint, JobSpec, Measure
from ..method import VOLUME_KEYS, Limits
from ..rates import covering
from ..replay import UNIT_REVISION, unit_doubt, unusual_slice
from ..storage.kv_load import KvLoad, KvMethod, complete_keys
from ..storage.transfer import DATA, data_label, why_held_back
from ..storage.trust import Claim, server_note, why_cached
from ..storage.volumes import root_disk_note
lazy from ..storage.kv_restores import Restores, read_bandwidth

PERCENTILES = {f"restore_p{rank}": rank / 100 for rank in (50, 90, 95, 99)}
SLOWEST = 2e6  # bytes a second, below which the job is given up


class KvReplay(Measure[KvMethod]):
    """A trace's requests are replayed as the storage traffic of a KV cache, with no GPU. Each request reads the blocks
    of its prompt's longest cached prefix, one after another, and then writes the rest. All I/O is direct, in a fresh
    folder under the path, with data that cannot be compressed and that no two blocks share. A restore lasts from a
    request's arrival until its last hit has been read. Afterwards, every byte of the blocks that were read is
    checked."""

    name = "kv_replay"
    method = KvMethod
    metrics = (
        Metric("read_bandwidth", BANDWIDTH, "Bytes read over the time with a restore reading.", "higher", adds_up=True),
        Metric("restore_mean", TIME, "The mean restore time of the requests with a hit.", "lower"),
        *(Metric(name, TIME, f"The time within which {100 * share:g}% of those requests are restored.", "lower")
          for name, share in PERCENTILES.items()),
        Metric("hit_ratio", SHARE, "The share of prompt tokens restored; the trace and `capacity` set it.", "higher"),
        DATA,
    )  # fmt: skip
    tried_on = "Mooncake's and Azure's public traces, on ext4 and throttled XFS; not yet on a network filesystem"
    location_keys = VOLUME_KEYS
    revisions = (UNIT_REVISION,)

    def complete(self, method: KvMethod, limits: Limits) -> KvMethod:
        return complete_keys(method)

    def check(self, method: KvMethod, context: Context) -> None:
        KvLoad.of(method, context.folder)

    def footprint(self, method: KvMethod, context: Context) -> Footprint:
        try:
            load = KvLoad.of(method, context.folder)
        except BadKey:  # `check` reports it, where the files are needed
            return Footprint(loads=("disk",), path=method.path)
        plan = load.plan
        written = plan.written + plan.primed / (1 if plan.written else method.repeats)
        seconds = max((plan.written + plan.read) / 1e9, load.seconds) + plan.primed / 1e9
        return Footprint(seconds, written, loads=("disk",), path=method.path)

    def job(self, method: KvMethod, context: Context) -> JobSpec:
        try:
            load = KvLoad.of(method, context.folder)
        except BadKey as mistake:
            raise Unmeasurable("kv_files_changed", t"{mistake}") from None
        plan, inputs = load.plan, {**load.plan.columns(), "due": load.due}
        args = method.model_dump(by_alias=True) | {
            "bytes_per_token": load.bytes_per_token,
            "slot_size": load.slot_size,
            "slots": plan.slots_used,
            "io_size": load.io_size,
            "workers": min(method.workers, len(load.trace)),
            "plan": plan.summary() | {"sha256": hashlib.sha256(b"".join(inputs.values())).hexdigest()},
            "replayed": load.trace.summary(),
        }
        limit = (plan.primed + plan.written + 2 * plan.read) / SLOWEST + len(plan.slots) / 10 + load.seconds + 900
        return JobSpec("kv_replay", args, limit, inputs)

    def read_round(self, method: KvMethod, evidence: Round) -> Findings:
        restores, args = Restores.of(evidence), evidence.record["args"]
        readings = {name: restores.percentile(share) for name, share in PERCENTILES.items()}
        readings["restore_mean"] = restores.mean(method.repeats)
        readings["read_bandwidth"] = read_bandwidth([restores], method.repeats)
        hits = Reading.exact(args["plan"]["hit_tokens"] / args["plan"]["prompt_tokens"], note=_replayed(args))
        return _biased(readings, {"": evidence}) | {"hit_ratio": hits}

    def read_total(self, method: KvMethod, evidence: Mapping[str, Round]) -> Findings:
        total = read_bandwidth([Restores.of(each) for each in evidence.values()], method.repeats)
        return _biased({"read_bandwidth": total}, evidence)

    def unlike(self, main: Findings, baseline: Findings) -> Reason | None:
        if main.get("load") == baseline.get("load"):
            return None
        return Reason(
            "kv_other_load", t"it replayed other requests or blocks; `trace` or `model_config` has changed since"
        )

    def identity(self, evidence: Round) -> dict[str, str]:
        args = evidence.record["args"]
        trace = {f"trace {args['trace']}": args["replayed"]["sha256"]} if args["trace"] else {}
        return super().identity(evidence) | trace


def _replayed(args: dict[str, Any]) -> Reason:
    def rows(count: int) -> Reason:
        return Reason("kv_one_row", t"1 row") if count == 1 else Reason("kv_rows", t"{count:,} rows")

    trace, size = args["replayed"], show(args["slot_size"], SIZE)
    note = Reason("kv_replayed", t"{trace['requests']:,} requests in blocks of {size}")
    if trace["requests"] == 1:
        note = Reason("kv_replayed_one", t"1 request in blocks of {size}")
    note = Reason("kv_skipped", t"{note}, {rows(trace['skipped'])} skipped") if trace["skipped"] else note
    return Reason("kv_clipped", t"{note}, {rows(trace['clipped'])} clipped") if trace["clipped"] else note


def _covered(rounds: list[Round]) -> Reason:
    args = [each.record["args"] for each in rounds]
    read, size = sum(each["plan"]["read"] for each in args), sum(each["slots"] * each["slot_size"] for each in args)
    return covering(max(each.facts["replay"]["seconds"] for each in rounds), read, size)


def _biased(readings: dict[str, Reading], evidence: Mapping[str, Round]) -> Findings:
    """The readings with each host's biases, plus `data` and `load`. That is no metric, and is only for `unlike`."""
    labels, seen = [], _covered(list(evidence.values()))
    for host, each in evidence.items():
        facts, args, record = each.facts, each.record["args"], each.facts["replay"]
        read, size, claim = args["plan"]["read"], args["slots"] * args["slot_size"], Claim.DIRECT_READS
        cached = why_cached(each, claim, read, size, record["device_read_bytes"], record.get("traffic"))
        held_back = why_held_back(record, facts["cpus"]) or unit_doubt(args["replayed"], args["concurrency"])
        note = joined(_replayed(args), seen, server_note(each.mount, claim), root_disk_note(each.mount))
        note = joined(note, unusual_slice(args["replayed"], args["concurrency"]))
        for name, reading in readings.items():
            too_high, too_low = (cached, held_back) if name == "read_bandwidth" else (held_back, cached)
            reading = reading.may_be_lower(too_high) if too_high else reading
            readings[name] = (reading.may_be_higher(too_low) if too_low else reading).noting(note)
        labels.append(data_label(facts["faults"], cached, host))
    findings: Findings = dict(readings)
    if fault := next((label.note for label in labels if label.value != "kept"), None):
        why = Reason("kv_corrupted", t"the cache did not come back as it was written: {fault}")
        findings = dict.fromkeys(findings, Unknown(why))
    return findings | {"data": [*labels], "load": Label(args["plan"]["sha256"])}


MEASURE = KvReplay()
