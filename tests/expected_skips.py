"""With --only-expected-skips, as in CI, a test that is skipped for any other reason than these fails."""

import re

import pytest

EXPECTED = (
    r"set GPUACCEPT_(TEST_SLURM|TEST_GGUF|TORCH_PYTHON)\b",
    r"the public samples are not here",
    r"the kernel has no ",
    r"needs (root|a user other than root)",
)


def pytest_addoption(parser):
    parser.addoption("--only-expected-skips", action="store_true", help="fail a test that is skipped unexpectedly")


def _fail_if_unexpected(config, report):
    if report.skipped and config.getoption("only_expected_skips") and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(re.search(pattern, reason) for pattern in EXPECTED):
            report.outcome = "failed"
            report.longrepr = f"{reason}\nThat is none of the reasons in tests/expected_skips.py."
    return report


# Both hooks run where the test does, so they work under xdist too.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_unexpected(item.config, (yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_unexpected(collector.config, (yield))
