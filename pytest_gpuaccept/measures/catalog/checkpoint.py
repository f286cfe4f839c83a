import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from ...errors import BadKey, Unmeasurable
from ...evidence.record import reason_in
from ...evidence.round import Round
from ...language.fields import Count, Duration, Name, Size
from ...language.metrics import Metric
from ...language.text import as_key, plain, quoted, suggest
from ...language.units import BANDWIDTH, SIZE, TIME, parse_quantity
from ...reasons import Reason, joined
from ...verdict.reading import Findings, Unknown
from ..base import Collector, Context, Footprint, JobSpec, Measure, PlannedRound
from ..method import VOLUME_KEYS, Limits, Repeats, VolumeMethod
from ..roles import ShellCommand
from ..storage.transfer import DATA, Transfer, data_label, time_and_rate
from ..storage.trust import FLUSHES_CHECKED

MIB = 1 << 20
MOST_IN_FLIGHT = 512 * MIB
MOST_THREADS = 1024
SLOWEST = 2e6  # bytes a second, below which the job is given up
NEXT = "next"


class CheckpointMethod(VolumeMethod):
    repeats: Repeats = 3
    """How many times it is saved and loaded. Fixed beforehand, and every attempt counts."""
    size: Annotated[Size, Field(ge=MIB)]
    """All the shards of one host; `8 x 65.6 GB` also sets `shards`. With `save`, the least that it must write."""
    shards: Annotated[Count, Field(le=512)] = 8
    """Files written and read in parallel, one for each rank."""
    block_size: Annotated[Size, Field(le=256 * MIB)] = 4 * MIB
    """The size of one write or read. By default 4 MiB; 1 MiB beyond 128 shards."""
    queue_depth: Annotated[Count, Field(le=256)] = 4
    """Requests in flight for each shard. By default 4, or as many as make 16 to 128 for all shards."""
    load_from: Name | None = None
    """The host that loads it, from the same `path`: a name, or `next` for the next of the clause's hosts."""
    save: ShellCommand | None = None
    """The tenant's own command, timed instead. It writes into `$CHECKPOINT_DIR`, which is then flushed on the clock."""
    load: ShellCommand | None = None
    """With `save`, the tenant's command that reads all of `$CHECKPOINT_DIR`. By default the files are just read."""
    timeout: Duration = 3600.0
    """How long `save` or `load` may run."""

    @model_validator(mode="before")
    @classmethod
    def _multiply(cls, data: Any) -> Any:
        keys = {as_key(key): value for key, value in data.items()} if isinstance(data, dict) else {}
        if product := re.fullmatch(r"(\d{1,6}) ?[xX*] ?(.+)", plain(str(keys.get("size", "")))):
            size = int(product[1]) * int(parse_quantity(product[2], SIZE).amount)
            return {"shards": product[1]} | keys | {"size": size}
        return data


class Checkpoint(Measure[CheckpointMethod]):
    """The shards are written in parallel with direct I/O, in a fresh folder under the path. Their data cannot be
    compressed, and no two blocks share any. The clock runs from the creation of the files until the slowest shard has
    been flushed and renamed, and its folder flushed. They are then loaded past the page cache, and every byte is
    checked. A bandwidth is `size` over that time. For a total, all hosts start together and the last one stops the
    clock."""

    name = "checkpoint"
    method = CheckpointMethod
    metrics = (
        Metric("save_time", TIME, "The time until every shard is flushed under its own name.", "lower", adds_up=True),
        Metric(
            "load_time", TIME, "The time until every shard has been read, cold on this host.", "lower", adds_up=True
        ),
        Metric("write_bandwidth", BANDWIDTH, "The checkpoint's size over `save_time`.", "higher", adds_up=True),
        Metric("read_bandwidth", BANDWIDTH, "The checkpoint's size over `load_time`.", "higher", adds_up=True),
        DATA,
    )
    tried_on = "ext4 on a virtual disk, XFS throttled by the kernel, rclone, and NFS on emulated machines"
    revisions = (
        FLUSHES_CHECKED,
        Reason("save_watched", t"a `save` command is stopped before it overfills a thin volume"),
    )
    location_keys = VOLUME_KEYS | {"save", "load"}

    def complete(self, method: CheckpointMethod, limits: Limits) -> CheckpointMethod:
        if method.save:
            if stray := [key for key in ("shards", "block_size", "queue_depth") if method.states(key)]:
                raise BadKey(stray[0], f"`{stray[0]}` is for generated shards; remove it, or remove `save`")
            if "data" in limits:
                raise BadKey("save", "only generated shards can be checked; give `data` a clause without `save`")
            return method
        if stray := [key for key in ("load", "timeout") if method.states(key)]:
            raise BadKey(stray[0], f"`{stray[0]}` goes with `save`, the command that writes the checkpoint")
        method = method.with_defaults(block_size=4 * MIB if method.shards <= 128 else MIB)
        fitting = min(MOST_IN_FLIGHT // method.block_size, 128) // method.shards
        method = method.with_defaults(queue_depth=max(min(max(16 // method.shards, 4), fitting), 1))
        requests = method.shards * method.queue_depth
        if method.block_size % 4096:
            raise BadKey("block_size", "direct I/O needs a multiple of 4 KiB; write it like 4 MiB")
        if requests * method.block_size > MOST_IN_FLIGHT or requests > MOST_THREADS:
            key = "queue_depth" if method.states("queue_depth") else "block_size"
            raise BadKey(key, f"at most {MOST_THREADS:,} requests and 512 MiB may be in flight; lower `{key}`")
        return method

    def check(self, method: CheckpointMethod, context: Context) -> None:
        if method.load_from == NEXT and len(context.hosts) < 2:
            raise BadKey("load_from", "`next` needs a clause with two hosts or more; name the host that loads instead")
        if method.load_from not in (None, NEXT, *context.known_hosts):
            remedy = suggest(method.load_from or "", [*context.known_hosts, NEXT])
            raise BadKey("load_from", f"the hosts file has no host {quoted(method.load_from or '')}; {remedy}")
        if method.load_from in context.hosts:
            raise BadKey("load_from", f"{method.load_from} also saves; narrow `hosts`, or write `load_from: next`")

    def footprint(self, method: CheckpointMethod, context: Context) -> Footprint:
        shared = bool(method.load_from)
        return Footprint(2 * method.size / 1e9, method.size, loads=("disk",), path=method.path, shared=shared)

    def job(self, method: CheckpointMethod, context: Context) -> JobSpec:
        commands = method.timeout * (bool(method.save) + bool(method.load))
        return JobSpec("checkpoint", method.model_dump(), 2 * method.size / SLOWEST + commands + 900)

    def partners(self, method: CheckpointMethod, context: Context) -> list[str]:
        return list(context.hosts) if method.load_from == NEXT else [method.load_from] if method.load_from else []

    def collect(self, collector: Collector) -> None:
        if not collector.rounds[0].method.load_from:
            collector.on_each_host()
            return

        def all_rounds(host: str) -> None:
            if collector.total:
                raise Unmeasurable(
                    "load_from_in_total", t"`load_from` cannot be part of a total; give it a clause with `scope: each`"
                )
            for planned in collector.rounds:
                self._across_hosts(collector, host, planned)

        for host in collector.hosts:  # they share the volume, so they take turns
            collector.at_once(all_rounds, [host])

    def _across_hosts(self, collector: Collector, host: str, planned: PlannedRound) -> None:
        """The saving job keeps its files, and so still cleans up, while the other host loads them."""
        hosts, job = list(collector.context.hosts), self.job(planned.method, collector.context)
        reader = planned.method.load_from
        reader = hosts[(hosts.index(host) + 1) % len(hosts)] if reader == NEXT else reader

        def load(saved: Any) -> str:
            try:
                collector.run(reader, replace(job, args=job.args | {"saved": saved}), f"{planned.name}.load", host)
            except Unmeasurable as error:
                collector.store(host, f"{planned.name}.load", {"trouble": str(error), "why": error.why.as_data()})
            return "loaded"

        saving = replace(job, args=job.args | {"reader": reader})
        collector.run(host, saving, planned.name, setup=planned.method.setup, answer=load)

    def read_round(self, method: CheckpointMethod, evidence: Round) -> Findings:
        return self.read_total(method, {"": evidence})

    def read_total(self, method: CheckpointMethod, evidence: Mapping[str, Round]) -> Findings:
        saves = [Transfer.saved(each) for each in evidence.values()]
        findings: Findings = {}
        findings["save_time"], findings["write_bandwidth"] = time_and_rate(saves, method.repeats)
        try:
            loads = {host: _loaded(method, each) for host, each in evidence.items()}
        except Unmeasurable as error:
            return findings | dict.fromkeys(("load_time", "read_bandwidth", "data"), Unknown(error.why))
        findings["load_time"], findings["read_bandwidth"] = time_and_rate(list(loads.values()), method.repeats)
        if method.save:
            return findings
        labels = [data_label(load.record["faults"], load.too_fast, host) for host, load in loads.items()]
        if fault := next((label.note for label in labels if label.value != "kept"), None):
            why = Reason("checkpoint_corrupted", t"the checkpoint did not come back as it was written: {fault}")
            findings = dict.fromkeys(findings, Unknown(why))
        return findings | {"data": [*labels]}


def _loaded(method: CheckpointMethod, evidence: Round) -> Transfer:
    if not method.load_from:
        return Transfer.loaded(evidence)
    reader = evidence.record["args"]["reader"]
    try:
        loading = evidence.beside("load").valid()
        if "trouble" in loading.facts:
            raise Unmeasurable.because(reason_in(loading.facts, "trouble"))
    except Unmeasurable as error:
        raise Unmeasurable("loading_failed", t"loading on {reader}: {error.why}") from None
    load = Transfer.loaded(loading)
    return replace(load, note=joined(Reason("loaded_on", t"loaded on {reader}"), load.note))


MEASURE = Checkpoint()
