import codecs
import random

import pytest
from support import ROOT, clause, command

from pytest_gpuaccept.contract.agreed import record_methods
from pytest_gpuaccept.contract.load import load_contract
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.measures.catalog import storage_io
from pytest_gpuaccept.run.plan import open_plan

CLEAN = """\
contract: 租约 2027
clauses:
  - id: 4.10
    measure: storage.io
    method:
      path: /mnt/data
      block_size: 1 MiB
    require:
      bandwidth: at least 5 GB/s
"""


def mistakes_in(lease, text=None):
    if text is not None:
        lease.contract.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(Mistakes) as found:
        open_plan(lease.contract, None)
    return [(mistake.line, mistake.message) for mistake in found.value.mistakes]


def test_all_mistakes_in_both_files_come_together(lease):
    lease.hosts_file.write_text("hosts:\n  gpu-01: {group: [a]}\n")
    text = """\
contract: x
tolerence: 1%
clauses:
  - id: 1
    measure: storage.io
    forse: target
    method: {path: mnt, patern: read}
    require:
      bandwith: 5 GB/s
      iops: >= 5000
      latency_p99: 5 GB/s
      latency_p99: 1,5 ms
  - id: 1
    measure: storage.oi
    require: {x: 1}
"""
    found = mistakes_in(lease, text)
    expected = [
        (2, "'tolerance'"), (2, "'groups'"), (6, "'force'"), (7, "/mnt/data"), (7, "'pattern'"), (9, "'bandwidth'"),
        (10, "at least 5000"), (12, "first on line 11"), (12, "1.5 or 15"), (13, "repeated"), (14, "'storage.io'"),
    ]  # fmt: skip
    assert [each for each in expected if not any(at == each[0] and each[1] in said for at, said in found)] == []
    assert len(found) == len(expected)


@pytest.mark.parametrize(
    ("change", "line", "said"),
    [
        (("at least 5 GB/s", ""), 9, "empty"),
        (("bandwidth: at", "sustained_bandwidth: at"), 5, "state `duration`"),
        (("1 MiB", "4 kB"), 7, "4 KiB"),
        (("      path", "\tpath"), 6, "not tabs"),
        (("path: ", "path："), 6, "full-width colon"),
        (("path: ", "path:\u00a0"), 6, "non-breaking"),
        (("/mnt/data", "*data"), 6, "no anchor '&data'"),
        (("at least 5 GB/s", "!=0"), 9, "quotes"),
        (("at least 5 GB/s", "at least 2x faster than baseline"), 9, "add `baseline`"),
        (("    require:\n      bandwidth: at least 5 GB/s", "    require: {iops: at least 14,400 IOPS}"), 8, "comma"),
        (("    require", "    hosts: cpu-*\n    require"), 8, "no host or group"),
        (("    require", "    gate: G1\n    require"), 8, "declare it under `gates`"),
        (("    require", "    after: reboot\n    require"), 8, "no event"),
        (("    require", "    each: {block_size: [1 MiB]}\n    require"), 8, "both `each` and `method`"),
        (("    require", "    each: {jobs: [1, many]}\n    require"), 8, "'many'"),
        (("    require", "    baseline: {jobs: 2}\n    require"), 8, "same load"),
        (
            ("    require:\n      bandwidth: at least 5 GB/s", "    scope: total\n    require: {latency_p99: 1 s}"),
            9,
            "add up",
        ),
        (("contract: 租约 2027\n", "contract: x\nservers: eight\n"), 2, "'eight'"),
    ],
)
def test_a_mistake_names_its_line_and_remedy(lease, change, line, said):
    found = mistakes_in(lease, CLEAN.replace(*change))
    assert any(at == line and said in message for at, message in found), found


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        ("---\n\n" + CLEAN + "\n\n---\n").encode(),
        CLEAN.replace("block_size", "Block Size")
        .replace("clauses", "CLAUSES")
        .replace("storage.io", "Storage.IO")
        .encode(),
        CLEAN.replace("at least 5 GB/s", "≥\u00a0５ ＧＢ／ｓ").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(lease, saved):
    def read(content):
        lease.contract.write_bytes(content)
        contract = load_contract(lease.contract)
        return contract.title, contract.methods, contract.terms("4.10")[0].requirements[0].limit.low

    assert read(saved) == read(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.encode("gbk"), "save the file as UTF-8"),
        (b"", "not a contract"),
        (b"#" * (2 << 20), "limit of 1 MiB"),
        (b"a: " + b"[" * 100_000, "limit of 16 levels"),
        (
            CLEAN.replace("    require", f"    each: {{jobs: {list(range(1, 66))}}}\n    require"),
            "limit of 64 variants",
        ),
        ("contract: x\nclauses: [" + "a," * 1001 + "]", "limit of 1,000 clauses"),
    ],
    ids=range(6),
)
def test_stated_limits(lease, text, said):
    assert said in str(mistakes_in(lease, text))


def test_a_recorded_baseline_must_be_earlier_and_under_the_same_load(lease):
    def io(id, block, limit, **rest):
        return clause(id, "storage.io", {"path": f"/{id}", "block_size": block}, {"bandwidth": limit}, **rest)

    later = io("b", "4 KiB", "at least 2x baseline", baseline={"clause": "a"})
    assert "same block_size" in str(mistakes_in(lease.write(io("a", "1 MiB", "1 GB/s"), later)))
    assert "must run before" in str(mistakes_in(lease.write(later, io("a", "4 KiB", "1 GB/s"))))


def test_each_gives_a_case_and_a_limit_for_each_value(lease):
    limits = {"iops": {"1": "1,000", "32": "9,000"}}
    lease.write(clause("1", "storage.io", {"path": "/data"}, limits, each={"queue_depth": ["1", "32"]}))
    cases = open_plan(lease.contract, None)[0].cases
    found = [(case.name, case.terms.method.queue_depth, case.requirement.limit.low) for case in cases]
    assert found == [("iops[gpu-01-queue_depth=1]", 1, 1000), ("iops[gpu-01-queue_depth=32]", 32, 9000)]


def test_like_clauses_share_a_measurement_only_within_a_gate(lease):
    clauses = [command(id, "nproc", limit, gate=gate) for id, limit, gate in ("a1G", "b2G", "c1H")]
    plan, _ = open_plan(lease.write(*clauses, gates=[{"id": "G"}, {"id": "H"}]).contract, None)
    assert [case.measurement.id for case in plan.cases] == ["a", "a", "c"]


def test_a_later_default_does_not_change_a_recorded_method(lease, monkeypatch):
    lease.contract.write_text(CLEAN.replace("      block_size: 1 MiB\n", ""))
    record_methods(load_contract(lease.contract), lease.contract)
    monkeypatch.setattr(storage_io, "MIB", 4 << 20)
    assert load_contract(lease.contract).terms("4.10")[0].method.block_size == 1 << 20


def test_a_damaged_file_gives_mistakes_and_nothing_else(lease):
    dice, refused = random.Random(1), 0
    sound = (ROOT / "specs" / "demo.yaml").read_text().splitlines()
    junk = ["", "[]", "{}", "[a, [b]]", "{a: {b: c}}", "-1", "0", "'", "|", "1e400", "\x00", "&a", "total", "? x"]
    extra = ["each", "baseline", "scope", "hosts", "after", "remedy", "tolerance", "require", "method"]
    for _ in range(400):
        lines = list(sound)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(lines))
            replaced = f"{lines[at].partition(':')[0]}: {dice.choice(junk)}"
            lines[at] = dice.choice([replaced, replaced, "", f"    {dice.choice(extra)}: {dice.choice(junk)}"])
        lease.contract.write_text("\n".join(lines))
        try:
            open_plan(lease.contract, None)
        except Mistakes:
            refused += 1
    assert refused > 200
