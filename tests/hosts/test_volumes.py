"""What the agent makes of a path: thin, missing, silent or shared."""

import json
import os
import threading
import time

import pytest
from support import clause

from pytest_gpuaccept.agent import devices, mounts, patience, scratch, site, thin
from pytest_gpuaccept.agent.basics import Refusal, read_text
from pytest_gpuaccept.collect.sharing import names_of

MIB = 1 << 20
LVM = "LVM-" + "a1B2" * 16
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
needs_loops = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/loop-control"), reason="needs root, with loop devices"
)


class Sysfs:
    """Block devices, laid out as Linux 6.1 shows them."""

    def __init__(self, root):
        self.root, self.mounted = root, {}
        for folder in ("class/block", "dev/block"):
            (root / folder).mkdir(parents=True)

    def add(self, name, mib, *under, **files):
        folder = self.root / "class/block" / name
        for file, text in {"size": mib * 2048, "dev": name, **files}.items():
            (folder / file.replace("__", "/")).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.replace("__", "/")).write_text(f"{text}\n")
        (self.root / "dev/block" / name).symlink_to(folder)
        for lower in under:
            for side, one, other in (("slaves", name, lower), ("holders", lower, name)):
                (self.root / "class/block" / one / side).mkdir(exist_ok=True)
                (self.root / "class/block" / one / side / other).symlink_to(folder.parent / other)

    def lvm(self, name, mib, *under, mark="", written=0, trimmed=0):
        stat = " ".join(map(str, [0] * 6 + [written * 2048] + [0] * 6 + [trimmed * 2048, 0, 0, 0]))
        self.add(name, mib, *under, dm__name=f"vg-{name}", dm__uuid=LVM + mark, stat=stat)

    def pool(self, mib):
        self.add("nvme0n1", 2 * mib)
        self.lvm("tmeta", 4, "nvme0n1", mark="-tmeta")
        self.lvm("tdata", mib, "nvme0n1", mark="-tdata")
        self.lvm("tpool", mib, "tmeta", "tdata", mark="-tpool")
        self.lvm("pool", mib, "tpool", mark="-pool")

    def thin(self, name, used=0, below=None, options=()):
        mount = {"device": name, "source": "", "used": used * MIB, "super_options": options}
        mount["devices"] = devices.under(mount)
        return thin.Survey(mount, lambda path: below, self.mounted.get).result()

    def figures(self, name, **keys):
        found = self.thin(name, **keys)
        return found and (found["most"] // MIB, found["room"] // MIB)


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "SYS", str(tmp_path / "sys"))
    return Sysfs(tmp_path / "sys")


def test_a_thin_volume_has_its_pool_behind_it_under_any_layer(sysfs):
    sysfs.pool(1000)
    sysfs.lvm("data", 9000, "tpool")
    sysfs.add("crypt", 8984, "data", dm__name="secret", dm__uuid="CRYPT-LUKS2-1")
    assert sysfs.figures("data", used=200) == (1000, 400)
    assert sysfs.figures("crypt", used=184) == (1000, 400)


def test_other_volumes_of_the_pool_count_as_full_unless_they_are_mounted_here(sysfs):
    sysfs.pool(1000)
    sysfs.lvm("data", 400, "tpool")
    sysfs.lvm("small", 600, "tpool")
    assert sysfs.figures("data") == (400, 400)  # the pool holds all that it promises
    sysfs.lvm("large", 9000, "tpool")
    assert sysfs.figures("data") == (400, 0)
    sysfs.mounted["large"] = 100 * MIB
    assert sysfs.figures("data") == (400, 150)


def test_thinness_is_told_by_structure_and_not_by_name(sysfs):
    sysfs.add("sda", 1000)
    sysfs.add("thick", 900, "sda", dm__name="vg-pool", dm__uuid=LVM)
    sysfs.add("sdb", 1000)
    sysfs.add("by-hand", 9000, "sdb", dm__name="docker-1")
    sysfs.lvm("vdata", 100, "sda", mark="-vdata")
    sysfs.lvm("vpool", 9000, "vdata", mark="-vpool")
    sysfs.lvm("vdo", 9000, "vpool")
    assert [sysfs.figures(name) for name in ("thick", "by-hand", "vdo")] == [None, (1000, 500), (100, 50)]


@pytest.mark.parametrize(("reserved", "figures"), [(0, (700, 300)), (9100, None)])
def test_a_zvol_is_thin_unless_its_space_is_reserved(sysfs, monkeypatch, reserved, figures):
    monkeypatch.setattr(thin, "_ask_zfs", lambda name: [600 * MIB, 100 * MIB, reserved * MIB])
    sysfs.add("zd0", 9000)
    assert sysfs.figures("zd0") == figures


def test_a_sparse_file_has_its_filesystem_behind_it(sysfs, tmp_path):
    image = tmp_path / "image"
    image.touch()
    below = {"size": 1000 * MIB, "used": 200 * MIB, "available": 800 * MIB, "thin": None}
    for name, mib, file in (("loop0", 9000, image), ("loop1", 9000, tmp_path / "unseen"), ("loop2", 500, image)):
        sysfs.add(name, mib, loop__backing_file=file)
    assert [sysfs.figures(f"loop{n}", below=below) for n in range(3)] == [(800, 750), None, (500, 500)]
    assert sysfs.figures("loop0", below=below | {"thin": {"most": 90 * MIB, "room": 40 * MIB}}) == (90, 40)
    sysfs.add("loop3", 9000, loop__backing_file=image)
    sysfs.add("md0", 9000, "loop0", "loop3", md__level="raid1")
    assert sysfs.figures("md0", below=below)[1] == 375


def test_deleted_files_hold_their_part_of_a_pool_until_it_is_trimmed(sysfs, tmp_path):
    sysfs.pool(1000)
    sysfs.lvm("data", 9000, "tpool", written=200)

    def room(trimmed=0, takes=0, **keys):
        found = sysfs.thin("data", **keys)
        found["pool"]["trimmed"] = trimmed
        thin.deduct_deleted(found, str(tmp_path))
        thin.take(found, str(tmp_path), takes * MIB)
        return found["room"] // MIB

    assert room(options=["discard"]) == 500
    assert [room(takes=150), room(takes=150), room(), room(trimmed=7)] == [400, 250, 100, 500]


def test_our_loads_on_one_volume_leave_less_for_the_others_of_its_pool(sysfs, tmp_path):
    sysfs.pool(1000)
    for name in "abc":
        sysfs.add(name, 9000, "tpool", dm__name=name, dm__uuid=LVM + name)
        sysfs.mounted[name] = 0

    def take_all(name):
        found = sysfs.thin(name)
        thin.deduct_deleted(found, str(tmp_path))
        thin.take(found, str(tmp_path), found["room"])
        return found["room"] // MIB

    assert [take_all(name) for name in "abc"] == [500, 0, 0]
    (sysfs.root / "class/block/a/stat").write_text("0 " * 13 + "7")  # trimmed
    assert take_all("b") == 500


def on_sparse_loop(lease, behind, mkfs, option):
    """A method's path on a volume of 2 GiB, with that many MiB behind it."""
    disk, big = lease.folder / "disk", lease.folder / "big"
    script = f"""mkdir {disk} {big}; mount -t tmpfs -o size={behind}m none {disk}; truncate -s 2G {disk}/image
        {mkfs} {disk}/image >&2; mount -o loop,{option} {disk}/image {big}; exec "$@" """
    lease.hosts(entries={"box": {"via": ["unshare", "--mount", "sh", "-ec", script, "-"]}})
    return {"path": str(big)}


@needs_loops
def test_a_tenants_save_is_stopped_before_it_outgrows_what_is_behind(lease):
    path = on_sparse_loop(lease, 100, "mkfs.ext4 -q -O ^has_journal", "noinit_itable") | {"size": "4 MB"}
    save = 'for n in $(seq {}); do head -c 4000000 /dev/urandom >"$CHECKPOINT_DIR/$n"; sleep 0.02; done'
    run = lease.measure(
        clause("within", "checkpoint", path | {"save": save.format(2)}, {"save_time": "1 min"}),
        clause("beyond", "checkpoint", path | {"save": save.format(100)}, {"save_time": "1 min"}),
    )
    assert run.case("within")["verdict"] == "pass", run.case("within")["reason"]
    assert "was stopped" in run.case("beyond")["reason"]


@needs_loops
@pytest.mark.skipif("btrfs" not in read_text("/proc/filesystems"), reason="the kernel has no btrfs")
def test_rewriting_is_stopped_where_it_takes_new_blocks(lease):
    path = on_sparse_loop(lease, 200, "mkfs.btrfs -q", "nodiscard")
    method = path | {"pattern": "write", "working_set": "16 MiB", "jobs": 1, "queue_depth": 1, "duration": "5 s"}
    run = lease.measure(clause("1", "storage.io", method, {"bandwidth": "1 MB/s"}))
    assert "was stopped" in run.case("1")["reason"]


@needs_loops
def test_no_load_writes_more_than_is_behind_a_sparse_loop(lease):
    path = on_sparse_loop(lease, 48, "mkfs.ext4 -q -O ^has_journal", "noinit_itable")
    run = lease.measure(
        clause("promise", "storage.capacity", path | {"prove": "yes"}, {"usable": "1 GB"}),
        clause("default", "storage.io", path | {"duration": "2 s"}, {"bandwidth": "1 MB/s"}),
        clause("stated", "checkpoint", path | {"size": "100 MB"}, {"data": "kept"}),
        clause("within", "storage.capacity", path | {"prove": "yes"}, {"free": "20 MB"}),
        disrupt=True,
    )
    assert [run.case(name)["verdict"] for name in ("promise", "within")] == ["fail", "pass"]
    assert all("known to be free behind it" in run.case(name)["reason"] for name in ("default", "stated"))


@needs_root
def test_a_volume_that_only_another_host_has_is_missing(lease):
    mounting = ["unshare", "--mount", "sh", "-ec", f'mount --bind {lease.volume} /mnt; exec "$@"', "-"]
    lease.hosts(entries={"has": {"via": mounting}, "lacks": {"via": ["env"]}})
    path = {"path": "/mnt"}
    run = lease.measure(
        clause("1", "storage.capacity", path, {"filesystem": "*"}),
        clause("2", "storage.capacity", path | {"mount_point": "/*"}, {"filesystem": "*"}),
    )
    assert [run.case(id, host=host)["verdict"] for id in "12" for host in ("has", "lacks")] == [
        "pass", "error", "pass", "pass",
    ]  # fmt: skip
    assert "the volume is missing" in run.case("1", host="lacks")["reason"]


@needs_root
def test_a_volume_is_missing_too_where_its_folder_lies_on_another_volume(lease):
    (lease.volume / "data").mkdir()
    outer = f"mount --bind {lease.volume} /mnt"
    scripts = {"has": f"{outer}; mount --bind /mnt/data /mnt/data", "lacks": outer}
    unshare = ["unshare", "--mount", "sh", "-ec"]
    lease.hosts(entries={host: {"via": [*unshare, f'{each}; exec "$@"', "-"]} for host, each in scripts.items()})
    run = lease.measure(clause("1", "storage.capacity", {"path": "/mnt/data"}, {"filesystem": "*"}))
    assert [run.case("1", host=host)["verdict"] for host in scripts] == ["pass", "error"]


def test_a_volume_that_fstab_lists_is_missing_until_it_is_mounted(tmp_path, monkeypatch):
    (tmp_path / "my data/set").mkdir(parents=True)
    (tmp_path / "my data2").mkdir()
    point = mounts.describe(str(tmp_path))["mount_point"]
    lines = [
        f"UUID=1 {point} ext4",
        f"UUID=2 {tmp_path}/my\\040data/ xfs nofail",
        f"#UUID=3 {tmp_path} xfs",
        "x none swap",
    ]
    (tmp_path / "fstab").write_text("\n".join(lines))
    monkeypatch.setattr(mounts, "FSTAB", str(tmp_path / "fstab"))
    mounts.check_mounted(mounts.describe(f"{tmp_path}/my data2"), None)
    with pytest.raises(Refusal, match=r"the volume is missing.*/my data,"):
        mounts.check_mounted(mounts.describe(f"{tmp_path}/my data/set"), None)


def test_a_silent_mount_is_an_error_and_its_folders_are_left_for_later(tmp_path, monkeypatch):
    released, folder = threading.Event(), scratch.new_name(str(tmp_path), 60)
    os.mkdir(folder)
    monkeypatch.setattr(patience, "SECONDS", 0.2)
    with monkeypatch.context() as dead:
        for call in ("statvfs", "fstatvfs"):
            dead.setattr(os, call, lambda _: released.wait())
        began = time.monotonic()
        with pytest.raises(Refusal, match="does not answer"):
            mounts.describe(str(tmp_path))
        scratch.remove(folder)
    released.set()
    assert time.monotonic() - began < 5
    assert not scratch.is_gone(folder)


def test_no_secret_among_a_mounts_options_is_recorded(monkeypatch):
    line = "1 0 0:9 / / rw,noatime - ceph //me:hush@a/b rw,name=me,secret=hush,password2=hush,addr=192.0.2.1"
    monkeypatch.setattr(mounts, "read_text", lambda path: line if path.endswith("mountinfo") else "")
    mount = mounts.describe("/")
    assert (mount["options"], mount["super_options"]) == (["rw", "noatime"], ["rw", "name=me", "addr=192.0.2.1"])
    assert "hush" not in json.dumps(mount)


def test_one_server_is_known_under_any_of_its_names():
    def names(source, address, stamp):
        mount = {"network": True, "type": "nfs4", "size": 9, "source": source, "stamp": stamp}
        return names_of(mount | {"super_options": ["hard", f"addr={address}"]}, "boot")

    first = names("nas:/a", "192.0.2.1", "2 100")
    assert first & names("nas.example:/b", "192.0.2.1", "7 300")
    assert first & names("nas-ib:/a", "192.0.2.2", "2 100")
    assert not first & names("other:/a", "192.0.2.3", "2 101")


def test_a_full_spool_is_passed_over_unless_the_run_began_there(tmp_path, monkeypatch):
    bases, full = [str(tmp_path / "var"), str(tmp_path / "tmp")], set()
    monkeypatch.setattr(site, "has_room", lambda folder: folder not in full)

    def base_of(run):
        place = site.Site({"run": run, "host": "h"})
        place.bases = bases
        return os.path.dirname(os.path.dirname(place.run_folder()))

    assert base_of("first") == bases[0]
    full.add(bases[0])
    assert [base_of("first"), base_of("second")] == bases
    full.clear()
    assert base_of("second") == bases[1]
