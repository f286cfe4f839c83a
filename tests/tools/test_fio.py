import numpy as np
import pytest
from support import sample

from pytest_gpuaccept.errors import Unmeasurable
from pytest_gpuaccept.tools.fio import FioJob, parse_logs, parse_report


@pytest.mark.parametrize(
    ("name", "bandwidth", "seconds"),
    [
        ("floppy_tiny_bw", 10 * 1024, 135.476),
        ("raid0_randread", 287210 * 1024, 300.002),
        ("ssd_randread", 243604 * 1024, 60.001),
        ("superbench", 348743777 + 348450387, 30.002),
        ("local333_group_ramp", 2096103, 2.001),
        ("local333_note_before_json", 524288000, 0.008),
    ],
)
def test_real_reports(name, bandwidth, seconds):
    (job,) = parse_report(sample(f"fio/{name}.json"))
    assert (job.bandwidth, job.seconds) == (bandwidth, seconds)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("local333_einval_direct", "error 22"),
        ("local333_sigterm_partial", "cut short"),
        ("randread_4k", "cut short"),
        ("pkb_sample", "too old"),
    ],
)
def test_real_reports_that_prove_nothing(name, said):
    with pytest.raises(Unmeasurable, match=said):
        parse_report(sample(f"fio/{name}.json"))


def test_a_sync_engine_shows_in_the_depths():
    assert parse_report(sample("fio/local333_note_before_json.json"))[0].share_at_depth(32) == 0


@pytest.mark.parametrize("text", ["", "fio: engine nope not loadable", "{", '{"fio version": "fio-3.33"}'])
def test_no_report(text):
    with pytest.raises(Unmeasurable, match="no report"):
        parse_report(text)


def rates_by_second(stamps, kibibytes_moved):
    log = "".join(f"{stamp}, 100, 0, 0, 0\n" for stamp in stamps)
    job = FioJob("timed", kibibytes_moved * 1024, 6, 0, 0, {}, None, None, 0, {})
    return (parse_logs([log], 1, job, 0).rates(np.arange(6.0), 1) / 1024).round(-1).tolist()


def test_a_gap_in_the_log_is_a_stall():
    assert rates_by_second([1000, 2000, 5000], 400)[2:4] == pytest.approx([0, 0], abs=10)


def test_a_gap_that_the_total_accounts_for_is_only_a_late_row():
    assert rates_by_second([1000, 2000, 5000], 600) == [100] * 6
