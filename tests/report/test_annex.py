import hashlib
import json
import re

import pytest
from filed_runs import Page, file_run
from support import ROOT, clause, command

from pytest_gpuaccept.contract.load import load_contract
from pytest_gpuaccept.report.annex import annex_page
from pytest_gpuaccept.verdict.rule import RULE


def annex(lease):
    done = lease.gpuaccept("annex", "lease.yaml")
    assert done.returncode == 0, done.stderr
    return done.stdout, Page(lease.folder / "lease.annex.html").text


def methods_hash(text):
    return re.search(r"Methods SHA-256 (\w{64})", text)[1]


def test_the_annex_spells_out_every_term_with_no_hosts(lease):
    lease.hosts_file.unlink()
    reads = clause(
        "4.10",
        "storage.io",
        {"path": "/mnt/data", "duration": "10 min"},
        {"iops": {"8": "at least 90% of 16,000 IOPS", "32": "at least 2x faster than baseline"}},
        text="乙方保证。",
        each={"queue_depth": [8, 32]},
        remedy={"credits": [{"shortfall": "5%", "credit": "10%"}], "claim_within": "30 days"},
        baseline={"path": "/mnt/nfs"},
    )
    reads["require"]["bandwidth"] = "at least 10% above baseline"
    text = annex(lease.write(reads, tolerance="1%"))[1]
    for expected in (
        hashlib.sha256(lease.contract.read_bytes()).hexdigest(),
        RULE,
        "乙方保证。",
        "at least 90% of 16,000 IOPS (14,400 IOPS; 14,256 IOPS with 1% tolerance), at queue depth 8",
        "duration 10 min warmup 1 min †",
        "block_size 1 MiB †",
        "queue_depth 8 | 32",
        "repeats 3 †",
        "except: path /mnt/nfs",
        "10% from a shortfall of 5%. A claim may be made within 30 days of the breach.",
        "fio writes a working set",
        "For the provider",
    ):
        assert expected in text
    assert "`" not in text
    assert "<code>" not in text


def test_a_recorded_default_outlives_the_releases_own(lease):
    lease.write(command("1", "cards", "8"))
    said, first = annex(lease)
    assert "(recorded)" in said
    assert methods_hash(first) == methods_hash(Page(file_run(lease, 0, 8) / "signoff.html").text)
    # As if a release with another default had recorded them.
    record = lease.folder / "lease.methods.json"
    record.write_text(signed := record.read_text().replace("300.0", "120.0"))
    said, second = annex(lease)
    assert "(unchanged)" in said
    assert record.read_text() == signed
    page = Page(file_run(lease, 1, 8) / "signoff.html").text
    assert "timeout 2 min" in second
    assert "timeout 2 min" in page
    assert methods_hash(page) == methods_hash(second) != methods_hash(first)
    said, _ = annex(lease.write(command("1", "cards", "9")))
    assert "replaced, as the contract has changed" in said
    assert json.loads(record.read_text())["methods"]["1"][0]["main"]["timeout"] == 300


def test_nothing_is_written_over_after_a_mistake(lease):
    done = lease.write(command("1", "cards", "at least 8 GB/s")).gpuaccept("annex", "lease.yaml")
    assert (done.returncode, list(lease.folder.glob("lease.*.*"))) == (4, [])
    written = lease.write(command("1", "cards", "8")).contract.read_text()
    assert lease.gpuaccept("annex", "lease.yaml", "--out", "lease.yaml").returncode == 4
    (lease.folder / "lease.methods.json").write_text("{")
    assert "is damaged" in lease.gpuaccept("annex", "lease.yaml").stderr
    assert (lease.contract.read_text(), (lease.folder / "lease.methods.json").read_text()) == (written, "{")


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("specs/**/*.yaml")) if "\nclauses:" in path.read_text()],
    ids=lambda path: path.stem,
)
def test_every_example_has_an_annex_with_all_its_limits(path):
    contract = load_contract(path)
    text = Page(annex_page(contract, contract.methods)).text
    limits = [each.limit for clause in contract.clauses for terms in clause.variants for each in terms.requirements]
    assert all(str(limit) in text for limit in limits)
