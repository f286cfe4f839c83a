"""What a lease should settle, and this one is silent about."""

from collections.abc import Iterator

from ...measures.method import VolumeMethod
from ..promises import Flaw, Promise, Promises, grouped, rule
lazy from ...measures.catalog.storage_io import IoMethod

_STORAGE = r"storage\..*|checkpoint|kv_replay"


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _by_path(promises: list[Promise]) -> dict[str, list[Promise]]:
    return grouped((each for each in promises if each.path), lambda each: each.path)


@rule("note")
def no_persistence(promises: Promises) -> Iterator[Flaw]:
    """Nothing says whether a volume's data outlives a restart or a rebuild. One provider's local disks survive a
    reboot and are erased by a stop and start."""
    settled = set(_by_path(promises.of("recovery", "data", guaranteed=True)))
    for path, alike in _by_path(promises.of(_STORAGE)).items():
        if not any(_is_under(path, other) or _is_under(other, path) for other in settled):
            problem = f"nothing says whether data in {path} outlives a restart or a rebuild"
            fix = "add a `recovery` clause on that path, with `data: kept` or `data: erased`"
            yield Flaw(alike[0], problem, fix, alike[0].at("path"))


@rule("note")
def no_recovery_time(promises: Promises) -> Iterator[Flaw]:
    """Nothing says how soon a host is back after a restart or a rebuild."""
    if not promises.of("recovery", ".*_time", guaranteed=True):
        problem = "nothing says how soon a host is back after a restart or a rebuild"
        yield Flaw(None, problem, "add a `recovery` clause with a ceiling on `recovery_time`")


@rule("note")
def traffic_not_told_apart(promises: Promises) -> Iterator[Flaw]:
    """The contract promises bandwidth, but does not keep storage access and public traffic apart. One cap or one
    price may then be held to cover both."""
    storage = promises.of(_STORAGE, ".*bandwidth", guaranteed=True)
    public = promises.of("network.egress", guaranteed=True)
    if not public and (storage or promises.of(r"network\.(throughput|port)", ".*bandwidth|speed")):
        problem = "public traffic has no clause, so nothing keeps its cap and price apart from storage access"
        yield Flaw(None, problem, "add a `network.egress` clause, whose words say that storage traffic is not counted")
    elif public and not storage:
        problem = "only public bandwidth is guaranteed, so storage access may be held to the same cap"
        yield Flaw(public[0], problem, "add a `storage.io` clause with a floor on `sustained_bandwidth`")


@rule("note")
def reads_only(promises: Promises) -> Iterator[Flaw]:
    """A volume's reads are guaranteed, but not its writes, which are often capped far lower."""
    rates = promises.of(r"storage\.io", ".*(bandwidth|iops)", guaranteed=True)
    saves = promises.of("checkpoint", "save_time|write_bandwidth", guaranteed=True)
    written = set(_by_path([*saves, *(each for each in rates if not each.method(IoMethod).pattern.endswith("read"))]))
    for path, alike in _by_path(rates).items():
        if not any(_is_under(other, path) for other in written):
            fix = "add a `storage.io` clause with `pattern: write`, or a `checkpoint` clause"
            yield Flaw(alike[0], f"reads of {path} are guaranteed, but not writes", fix)


@rule("note")
def unpinned_mount(promises: Promises) -> Iterator[Flaw]:
    """Nothing says what must be mounted at a path. An unmounted /data is a folder on the root disk, which would be
    measured in its place."""
    for path, alike in _by_path(promises.of(_STORAGE, guaranteed=True)).items():
        volumes = (each.method(VolumeMethod) for each in alike)
        pinned = any(each.filesystem or each.source or each.mount_point for each in volumes)
        if not pinned and not any(each.name == "filesystem" for each in alike):
            problem = f"if the volume is not mounted at {path}, the root disk is measured in its place"
            yield Flaw(alike[0], problem, "state `mount_point`, `filesystem` or `source`", alike[0].at("path"))


@rule("note")
def median_without_tail(promises: Promises) -> Iterator[Flaw]:
    """The median time to first token is limited, but not its tail, which users notice first."""
    if not promises.of("inference", "ttft_p9.*|goodput", guaranteed=True):
        for median in promises.of("inference", "ttft_(p50|mean)", guaranteed=True)[:1]:
            yield Flaw(median, "the slowest requests may take any time", "add a limit on `ttft_p99` or `goodput`")


@rule("note")
def no_server_count(promises: Promises) -> Iterator[Flaw]:
    """The contract does not say how many machines it is for, so it could be accepted on one of them."""
    if not promises.of("servers"):
        problem = "the contract could be accepted on fewer machines than were leased"
        yield Flaw(None, problem, "state `servers` at its top")


@rule("note")
def no_remedy(promises: Promises) -> Iterator[Flaw]:
    """No clause says what a breach is worth. Providers' standard service levels pay for downtime, not slowness."""
    if not any(clause.keys.remedy for clause in promises.contract.clauses):
        problem = "no clause says what a breach is worth; standard service levels pay only for downtime"
        yield Flaw(None, problem, "give the main clauses a `remedy`, with `credits` and `claim_within`")


@rule("note")
def credits_without_fee(promises: Promises) -> Iterator[Flaw]:
    """Service credits are shares of a fee that the contract does not state, so a claim has no amount."""
    credited = (each for each in promises.all if each.clause.keys.remedy and each.clause.keys.remedy.credits)
    if (first := next(credited, None)) and not promises.contract.keys.fee:
        fix = "state `fee` at the top, like `14,600 USD/month per server`"
        yield Flaw(first, "the credits are shares of a fee that is not stated", fix, (*first.clause.where, "remedy"))
