"""Whether a mount can be believed on reads, on flushes and on its size. Every storage measure asks here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from fnmatch import fnmatchcase

from ...evidence.record import Mount
from ...evidence.round import Round
from ...reasons import Reason
from .volumes import devices_of

SMALLEST_DEVICE_SHARE = 0.9
MOST_NETWORK_OVERHEAD = 1.25  # beyond it, the traffic was not only ours and shows nothing
FLUSHES_CHECKED = Reason("flushes_revised", t"a flush that a cache on the host may have answered cannot pass")


class Claim(Flag):
    """What a figure takes on trust."""

    DIRECT_READS = auto()  # were answered by the storage
    BUFFERED_READS = auto()  # were too, once the files had left the page cache
    DIRECT_WRITES = auto()  # had reached the storage when they returned
    FLUSHES = auto()  # left nothing in a cache on this host


READS = Claim.DIRECT_READS | Claim.BUFFERED_READS
UNFLUSHED = READS | Claim.DIRECT_WRITES


@dataclass(frozen=True)
class Cache:
    """A kind of mount that may answer in the storage's place."""

    voids: Claim
    applies: Callable[[Mount], bool]
    why: Reason
    source: str
    in_memory: bool = False  # so that a working set of twice the memory gets past it
    store: str = ""  # "disk" or "network": where the host's counters can show that the bytes did get past it


def _of_type(*patterns: str) -> Callable[[Mount], bool]:
    return lambda mount: any(fnmatchcase(mount["type"], pattern) for pattern in patterns)


def _with_option(*options: str) -> Callable[[Mount], bool]:
    return lambda mount: any(fnmatchcase(each, option) for each in mount.get("super_options", ()) for option in options)


_is_fuse = _of_type("fuse*")
_is_fuse_over_disk = _of_type("fuseblk", "fuse.fuse-overlayfs", "fuse.mergerfs", "fuse.bindfs")
# These have sent a file to its store by the time that fsync and close have returned, whatever their options. From
# s3fs_fsync in s3fs.cpp, gcsfuse's docs/semantics.md, Mountpoint's doc/SEMANTICS.md, and POSIX for the other two.
_FLUSHING_FUSE = ("fuse.s3fs", "fuse.gcsfuse", "mountpoint-s3", "fuse.ceph-fuse", "fuse.glusterfs")


def _is_remote_fuse(mount: Mount) -> bool:
    return _is_fuse(mount) and not _is_fuse_over_disk(mount)


def _may_write_back(mount: Mount) -> bool:
    name = mount["source"] if mount["type"] == "fuse" else mount["type"]
    return _is_remote_fuse(mount) and name not in _FLUSHING_FUSE


def _skips_drive_cache(mount: Mount) -> bool:
    caches = {device["write_cache"] for device in devices_of(mount) if "write_cache" in device}
    return _with_option("nobarrier", "barrier=0", "fsync_mode=nobarrier")(mount) and caches != {"write through"}


_FUSE_CACHE = Reason("fuse_cache", t"the program behind a FUSE mount may keep a cache on this host")
_FUSE_WRITE_BACK = Reason(
    "fuse_write_back",
    t"the program behind a FUSE mount may answer a flush from a cache on this host, and the data was not seen to "
    t"leave it in time; turn its write cache off, or test another path",
)
CACHES = (
    Cache(UNFLUSHED, _is_remote_fuse, _FUSE_CACHE, "the kernel's fuse-io.rst", in_memory=True, store="network"),
    Cache(UNFLUSHED, _is_fuse_over_disk, _FUSE_CACHE, "the kernel's fuse-io.rst", in_memory=True, store="disk"),
    Cache(
        Claim.FLUSHES,
        _may_write_back,
        _FUSE_WRITE_BACK,
        "rclone's --vfs-cache-mode and JuiceFS's --writeback, which no mount option shows",
        store="network",
    ),
    Cache(Claim.FLUSHES, _is_fuse_over_disk, _FUSE_WRITE_BACK, "fuse-overlayfs's fsync=0", store="disk"),
    Cache(
        UNFLUSHED,
        _of_type("zfs"),
        Reason("zfs_cache", t"ZFS may serve direct I/O from its own cache"),
        "zfsprops(7), on `direct`",
        in_memory=True,
        store="disk",
    ),
    Cache(
        Claim.FLUSHES,
        _of_type("zfs"),
        Reason(
            "zfs_no_sync",
            t"ZFS ignores a flush where `sync=disabled`, and the data was not seen to reach the disks in time; "
            t"see `zfs get sync`",
        ),
        "zfsprops(7), on `sync`, which no mount option shows",
        store="disk",
    ),
    Cache(
        UNFLUSHED,
        _of_type("9p", "virtiofs"),
        Reason("outer_cache", t"the machine around this container or guest may answer from its own cache"),
        "virtiofsd ignores O_DIRECT without --allow-direct-io; seen with gVisor's 9p",
        in_memory=True,
    ),
    Cache(
        UNFLUSHED,
        lambda mount: any(device.get("loop_direct") == "0" for device in devices_of(mount)),
        Reason("loop_cache", t"the volume is a loop device over a cached file"),
        "losetup(8), on --direct-io",
        in_memory=True,
    ),
    Cache(
        Claim.BUFFERED_READS,
        _with_option("fsc", "fsc=*"),
        Reason("fs_cache", t"with `fsc`, a copy on this host's own disk may have answered; mount it without"),
        "nfs(5), on fsc",
        store="network",
    ),
    Cache(
        Claim.FLUSHES,
        _with_option("volatile", "fsync=volatile"),
        Reason("volatile_overlay", t"a `volatile` overlay ignores every flush; test a path on a volume"),
        "the kernel's overlayfs.rst, on volatile mounts",
    ),
    Cache(
        Claim.FLUSHES,
        _with_option("nostrictsync"),
        Reason("no_strict_sync", t"with `nostrictsync`, the server is never asked to flush; mount it without"),
        "mount.cifs(8), on nostrictsync",
    ),
    Cache(
        Claim.FLUSHES,
        _skips_drive_cache,
        Reason("no_barrier", t"with `nobarrier`, a flush leaves the data in the drive's cache; mount it without"),
        "ext4(5) and btrfs(5), on barrier",
    ),
)


def _caches(mount: Mount, claim: Claim) -> Iterator[Cache]:
    return (cache for cache in CACHES if cache.voids & claim and cache.applies(mount))


def why_unflushed(mount: Mount) -> Reason | None:
    """Why what was flushed may still be in a cache, judging by the mount alone; None if it cannot be."""
    return next((cache.why for cache in _caches(mount, Claim.FLUSHES)), None)


def why_cached(
    evidence: Round,
    claim: Claim,
    moved: float,
    working_set: float,
    reached: float | None = None,
    traffic: Mapping[str, float] | None = None,
) -> Reason | None:
    """Why a cache on the host may have answered for `moved` bytes of a `working_set`; None if it cannot have.

    `reached` is what the kernel counted at a device for the load's own process, where that is known. `traffic` is what
    the whole host's disks and network moved while the clock ran.
    """
    if reached is not None and counts_requests(evidence) and reached < SMALLEST_DEVICE_SHARE * moved:
        share = reached / moved
        return Reason(
            "cache_answered", t"only {share:.0%} of the data came from a device, so a cache answered; test another path"
        )
    for cache in _caches(evidence.mount, claim):
        if traffic and _got_past(cache, claim, moved, traffic):
            continue
        if not cache.in_memory:
            return cache.why
        if working_set < 2 * evidence.facts["memory"]:
            cached = cache.why
            return Reason("larger_working_set", t"{cached}; a working set of twice the host's memory would settle it")
    return None


def why_copied(mount: Mount, moved: float, traffic: Mapping[str, float] | None) -> Reason | None:
    """Why a read may have come from this host's copy of a remote store. Kept on a disk, that outlives a restart."""
    for cache in _caches(mount, Claim.BUFFERED_READS):
        if cache.store == "network" and not (traffic and _got_past(cache, Claim.BUFFERED_READS, moved, traffic)):
            return cache.why
    return None


def _got_past(cache: Cache, claim: Claim, moved: float, traffic: Mapping[str, float]) -> bool:
    reads, writes = bool(claim & READS), bool(claim & ~READS)
    if cache.store == "disk":
        return reads * traffic["read"] + writes * traffic["written"] >= moved
    crossed = reads * traffic["received"] + writes * traffic["sent"]
    return cache.store == "network" and moved <= crossed <= MOST_NETWORK_OVERHEAD * moved


def counts_requests(evidence: Round) -> bool:
    """Whether the kernel counts what reaches a device. That takes local devices, or a container's overlay."""
    mount = evidence.mount
    local = (mount["devices"] or mount["type"] == "overlay") and not mount["network"]
    return bool(evidence.facts["counts_device_bytes"] and local)


def server_note(mount: Mount, claim: Claim) -> Reason | None:
    """What a pass on a network mount does not show: no client sees the server's cache, or an `async` export."""
    if not mount["network"]:
        return None
    if claim & READS:
        return Reason("cold_on_host", t"cold on this host, though the server's own cache may have answered")
    if claim & Claim.FLUSHES:
        return Reason("flushed_to_server", t"flushed to the server; `recovery` shows whether it is durable there")
    return Reason("written_to_server", t"written to the server, whose own cache may have taken it")


def why_pooled(mount: Mount) -> Reason | None:
    """Why the size that the filesystem reports may be more than the tenant can have; None if it cannot be."""
    if mount["network"] or mount["type"] in ("overlay", "zfs", "btrfs", "aufs") or not mount["devices"]:
        return Reason("pool_size", t"{mount['type']} reports the size of its pool, not of the tenant's share")
    if mount["mount_root"] != "/":
        return Reason("shared_filesystem", t"the path is one folder of a larger filesystem, which others may share")
    if mount["quota"]:
        return Reason("under_quota", t"a quota may allow less than the filesystem's size")
    # Older evidence has only the mark that LVM gives a pool.
    if mount.get("thin") or any(device.get("mapper_uuid", "").endswith("-tpool") for device in devices_of(mount)):
        return Reason("thin_volume", t"the volume is thinly provisioned")
    return None
