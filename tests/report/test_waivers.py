import contextlib
import json
import random
from datetime import date

import pytest
from filed_runs import Page, file_run
from support import command

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.language.dates import parse_date
from pytest_gpuaccept.lease.joining import join
from pytest_gpuaccept.lease.waivers import load_waivers
from pytest_gpuaccept.report.signoff import signoff_page

GRANTED = {"clause": "4.10", "name": "Head of Procurement", "reason": "Replaced in May", "expires": "2126-05-31"}


@pytest.fixture
def acceptance(lease):
    """Of two variants on three hosts, gpu-02 and gpu-03 fail the second."""
    lease.hosts("gpu-01", "gpu-[02-03]", entries={"gpu-[02-03]": {"groups": ["old"]}})
    lease.write(command("4.10", "cards", "at least 8", each={"timeout": ["1 s", "2 s"]}))
    file_run(lease, 0, lambda case, arm: 3 if case.host != "gpu-01" and case.terms.method.timeout == 2 else 9)
    return join([lease.out])


def waive(lease, acceptance, *waivers, today=date(2126, 5, 31), contract="Test lease"):
    path = lease.folder / "waivers.yaml"
    path.write_text(json.dumps({"contract": contract, "waivers": waivers}, indent=1))
    acceptance.waivers = load_waivers(path, acceptance.contract.title, acceptance.cases, acceptance.groups, today)
    return acceptance.decision


@pytest.mark.parametrize(
    ("reach", "decision"),
    [
        ({}, "accepted with waivers"),
        ({"hosts": "old", "metric": "Value", "each": {"timeout": "2s"}}, "accepted with waivers"),
        ({"hosts": "gpu-02"}, "rejected"),
        ({"each": {"timeout": "1 s"}}, "rejected"),
    ],
)
def test_a_waiver_reaches_only_what_it_names(lease, acceptance, reach, decision):
    assert waive(lease, acceptance, GRANTED | reach) == decision


def test_an_expired_waiver_is_shown_and_not_applied(lease, acceptance):
    assert waive(lease, acceptance, GRANTED, today=date(2126, 6, 1)) == "rejected"
    assert "expired after 2126-05-31, and is not applied" in Page(signoff_page(acceptance)).text


def test_the_command_keeps_the_failure_on_the_page(lease, acceptance):
    waive(lease, acceptance, GRANTED)
    assert lease.gpuaccept("report").returncode == 1
    done = lease.gpuaccept("report", "--waivers", "waivers.yaml", "--out", "signed")
    assert (done.returncode, "ACCEPTED WITH WAIVERS" in done.stdout) == (0, True), done.stderr
    page = Page(lease.folder / "signed" / "signoff.html")
    assert "Accepted with waivers Of 6 guaranteed cases, 4 passed, 2 failed" in page.text
    assert "Fail waiver 1" in page.text
    assert "gpu-[02-03] value: 2 failed Head of Procurement Replaced in May 2126-05-31" in page.text
    assert (lease.folder / "signed" / "signoff.csv").read_text().count("Head of Procurement") == 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"clause": "4.1"}, r"waivers.yaml:5: the contract has no clause '4.1'; did you mean '4.10'"),
        ({"metric": "iops"}, "no limit on 'iops'"),
        ({"hosts": "gpu-09"}, "no host or group of clause 4.10 matches 'gpu-09'"),
        ({"hosts": ""}, "hosts"),
        ({"hosts": []}, "hosts"),
        ({"host": "gpu-02"}, "did you mean 'hosts'"),
        ({"each": {"timeout": "3 s"}}, "has no 'timeout: 3 s'"),
        ({"name": " "}, "'name' is empty"),
        ({"reason": ""}, "'reason' is empty"),
        ({"expires": "never"}, "not a date"),
        ({"expires": "04/05/2127"}, "two readings; write 2127-04-05 or 2127-05-04"),
    ],
)
def test_a_faulty_waiver_is_a_mistake(lease, acceptance, change, said):
    with pytest.raises(Mistakes, match=said):
        waive(lease, acceptance, GRANTED | change)


def test_waivers_of_another_contract_are_refused(lease, acceptance):
    with pytest.raises(Mistakes, match="these waivers are of 'Other lease'"):
        waive(lease, acceptance, GRANTED, contract="Other lease")


@pytest.mark.parametrize(
    "written",
    ["2027-05-31", "2027/5/31", "31.05.2027", "5/31/2027", "31st May 2027", "MAY 31, 2027", "２０２７年5月31日"],
)
def test_a_date_as_people_write_it(written):
    assert parse_date(written) == date(2027, 5, 31)


def test_a_mangled_file_gives_a_mistake_or_a_waiver(lease, acceptance):
    clean = "contract: Test lease\nwaivers:\n- {clause: 4.10, hosts: gpu-02, name: A, reason: B, expires: 2126-05-31}\n"
    chance, path, read = random.Random(7), lease.folder / "waivers.yaml", 0
    for _ in range(400):
        at = chance.randrange(len(clean))
        piece = chance.choice(["", "[", "{}", "[a]", ": ", "\n", "\0", "年", "9999", ", each: [", "'", "- "])
        path.write_text(clean[:at] + piece + clean[at + chance.randrange(6) :])
        with contextlib.suppress(Mistakes):
            waivers = load_waivers(path, "Test lease", acceptance.cases, acceptance.groups, date(2126, 1, 1))
            assert {case.host for waiver in waivers for case in waiver.cases} <= {"gpu-02"}
            read += 1
    assert read
