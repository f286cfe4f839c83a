import json
import math
import os
from pathlib import Path

import pytest
from support import command

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.evidence.round import Round
from pytest_gpuaccept.measures.lateness import allowing_for_lateness
from pytest_gpuaccept.verdict.reading import Reading


@pytest.mark.parametrize(
    ("run", "method", "limit", "verdict", "value"),
    [
        ("echo 8", {}, "exactly 8", "pass", 8),
        ("echo 7", {}, "8", "fail", 7),
        ("echo 5", {"unit": "GB/s"}, "at least 39 Gbps", "pass", 5e9),
        ("echo 1.200", {"unit": "ms"}, "2 ms", "pass", 0.0012),
        ("echo 900 MB/s", {"unit": "GB/s"}, "1 GB/s", "fail", 9e8),
        ("echo 16,000", {"unit": "IOPS"}, "16K IOPS", "pass", 16000),
        ("echo -3", {}, "between -5 and 0", "pass", -3),
        ("echo XFS", {}, ["ext4", "xfs"], "pass", "XFS"),
        ("echo 550.90.07", {"unit": "version"}, "at least 550.100", "fail", "550.90.07"),
        ("printf 'a=9\\na=4\\n'", {"regex": r"a=(\d+)"}, "at least 5", "fail", 4),
        ("""echo '{"a": [{"b": 3}]}'""", {"json_path": "a[0].b"}, "3", "pass", 3),
        ("echo fine | grep -c Xid", {}, "at most 0", "pass", 0),
        ("echo a warning >&2; echo 1", {}, "1", "pass", 1),
        ("yes 1 | head -1", {}, "1", "pass", 1),
        ("cd / && echo fine 2>&1 |\n  grep -E 'a|b' | wc -l", {}, "0", "pass", 0),
        ("if true; then echo a | cut -d'|' -f1 | grep -c X; fi  # a comment", {}, "0", "pass", 0),
        ("grep -q Xid /dev/null; echo $?", {}, "1", "pass", 1),
        ("echo fine | zgrep -c Xid", {}, "0", "pass", 0),
        ("grep -c Xid /dev/null", {}, "0", "pass", 0),
        ("env grep -c Xid /dev/null", {}, "0", "pass", 0),
        ("grep -cE 'Xid|NVRM' /dev/null", {}, "0", "pass", 0),
    ],
)
def test_reads_the_value(lease, run, method, limit, verdict, value):
    case = lease.measure(command("1", run, limit, method=method)).case()
    assert (case["verdict"], case["value"]) == (verdict, value)


@pytest.mark.parametrize(
    ("run", "method", "said"),
    [
        ("no-such-tool | wc -l", {}, "not found"),
        ("cat /no/such/log | grep -c Xid", {}, "No such file"),
        ("(echo NVIDIA-SMI has failed; exit 9) | grep -c Pending", {}, "status 9"),
        ("false | grep -c Pending", {}, "status 1"),
        ("false | yes 0 | head -1", {}, "status 1"),
        ("false $(pgrep -o .) | grep -c Xid", {}, "status 1"),
        ("echo 0; false && grep -c Xid /dev/null", {}, "status 1"),
        ("(false | grep -c Xid)", {}, "status 1"),
        ("trap true EXIT; false | grep -c Xid", {}, "status 1"),
        ("f() { false | grep -c Xid; }; f", {}, "status 1"),
        ("echo 0 | grep 1", {}, "status 1"),
        ("echo 0 | grep 0; exit 3", {}, "status 3"),
        ("echo 0; exit 3", {}, "status 3"),
        ("cat /no/such/log | grep -c Xid || true", {}, "No such file"),
        ("echo $(no-such-tool | wc -l)", {}, "not found"),
        ("echo $(no-such-tool | wc -l) ms", {}, "not found"),
        ("sh -c 'no-such-tool | wc -l'", {}, "not found"),
        ("true", {}, "no value"),
        ("echo N/A", {}, "not a number"),
        ("echo nan", {}, "not a number"),
        ("echo 0; kill -9 $$", {}, "signal 9"),
        ("sleep 30", {"timeout": "0.2 s"}, "still running"),
        ("yes 0", {}, "printed more than"),
        ("echo 0", {"regex": "x"}, "matches nothing"),
    ],
)
def test_a_broken_command_is_never_a_zero(lease, run, method, said):
    case = lease.measure(command("1", run, "at most 0", method=method)).case()
    assert case["verdict"] == "error"
    assert said in case["reason"]


@pytest.mark.parametrize(
    ("run", "printed"), [("realpath .", os.path.realpath(Path.home())), ("bare", "x"), ("echo -e a", "a")]
)
def test_plain_words_mean_what_they_do_in_a_shell(lease, run, printed):
    lease.tool("bare", "echo x")
    lease.tool("echo", "#!/bin/sh\nexit 1")
    assert lease.measure(command("1", run, printed)).verdict == "accepted"


def test_a_total_adds_equal_matches_too(lease):
    watts = command("1", "printf 'w=300\\n%.0s' 1 2 3 4", "at most 1000", method={"regex": r"w=(\d+)"}, scope="total")
    case = lease.measure(watts).case()
    assert (case["verdict"], case["value"]) == ("fail", 1200)


def test_a_limit_with_a_unit_is_never_compared_as_text(lease):
    with pytest.raises(Mistakes, match="say what the command prints"):
        lease.measure(command("1", "echo 6 GB/s", "5 GB/s"))


@pytest.mark.parametrize(("late", "low"), [(0.01, 10), (4, -math.inf)])
def test_rates_that_were_not_measured_together_cannot_pass_as_a_sum(late, low):
    rounds = [Round.of({"job.json": json.dumps({"facts": {"started_late": each}}).encode()}) for each in (0, late)]
    assert allowing_for_lateness(Reading.exact(10), rounds, seconds=3).low == low


def test_a_clause_is_not_its_own_recorded_baseline(lease):
    falling = f"echo >> {lease.folder}/runs; echo $((10 / $(wc -l < {lease.folder}/runs)))"
    again = command("2", falling, "at least 95% of baseline", baseline={"clause": "1"})
    assert lease.measure(command("1", falling, "at least 1"), again).case("2")["value"] == 0.5


def test_the_worst_line_is_named(lease):
    ports = command("1", "printf '400\\n100\\n200\\n'", "at least 400 Gbit/s", method={"unit": "Gbit/s"})
    case = lease.measure(ports).case()
    assert (case["verdict"], case["value"]) == ("fail", 12.5e9)
    assert case["reason"].startswith("line 2: ")


@pytest.mark.parametrize(
    ("setup", "verdict"),
    [
        ("false; true", "error"),
        ("no-such-tool\ntrue", "error"),
        ("rm /no/such/file; grep -q x /dev/null; false || true; false 2>/dev/null; sleep 0 &", "pass"),
    ],
)
def test_a_setup_fails_with_any_program_that_it_needs(lease, setup, verdict):
    assert lease.measure(command("1", "echo 1", "1", method={"setup": setup})).case()["verdict"] == verdict
