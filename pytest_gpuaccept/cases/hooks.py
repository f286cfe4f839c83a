"""Drives a run from pytest's hooks."""

import contextlib
import time
from collections.abc import Generator, Iterator

import pytest

from ..collect.live_run import LiveRun
from ..contract.agreed import stale_annex
from ..errors import GpuacceptError
from ..language.text import quoted, suggest, typed_path
from . import outcomes
from .html import HtmlReport
from .last_failed import LastFailed
from .nodes import CaseItem, build_tree
from .own_failures import unwritten
from .progress import Progress
lazy from .summary import write_summary


class ContractPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = options = config.option
        if getattr(options, "numprocesses", None) or getattr(options, "tx", None):
            raise pytest.UsageError("--contract does not take -n: every worker would load the same hosts at once")
        here = config.invocation_params.dir
        self._path = typed_path(options.contract)
        self._out = here / typed_path(options.contract_out)
        self._measures = not any(
            getattr(options, mode, False) for mode in ("collectonly", "setuponly", "setupplan", "markers")
        )
        self._progress: Progress | None = None
        self._mishap = ""
        with _as_usage_error():
            self._run = self._open()
        self._plan = self._run.plan
        # One sentence a case says it all, so pytest's own account of each failure is left out.
        for option, default, ours in (("tbstyle", "auto", "no"), ("reportchars", "fE", "N")):
            if getattr(options, option, None) == default:  # absent with -p no:terminal
                setattr(options, option, ours)
        self._html = HtmlReport(config, self._run.folder, self._plan) if self._measures else None
        if getattr(options, "lf", False) or getattr(options, "failedfirst", False):
            config.pluginmanager.register(LastFailed(), "gpuaccept-last-failed")

    def _open(self) -> LiveRun:
        hosts = typed_path(self._options.contract_hosts) if self._options.contract_hosts else None
        run = LiveRun.open(self._path, hosts, self._out, self._options.contract_resume)
        gates = [gate.id for gate in run.plan.contract.gates]
        for gate in set(self._options.contract_gate) - set(gates):
            raise GpuacceptError(f"--contract-gate: {self._path} has no gate {quoted(gate)}; {suggest(gate, gates)}")
        self._stale_annex = stale_annex(self._path, run.plan.contract.file.content)
        if self._measures:
            run.lock()
            self._config.add_cleanup(run.close)
        return run

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        return pytest.CollectReport("", "passed", None, [build_tree(collector, self._plan, self._path.absolute())])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[CaseItem]) -> None:
        gates, record = self._options.contract_gate, self._run.resumed
        resumed = set(record.selected) if record and record.selected is not None else None
        named = [argument.partition("::")[2] for argument in self._options.file_or_dir or () if "::" in argument]

        for name in named:
            if not any(_is_named(item, name) for item in items):
                raise pytest.UsageError(f"{self._path} has no case {quoted(name)}; --collect-only -q lists them")

        def is_wanted(item: CaseItem) -> bool:
            clause = item.case.clause
            in_gate = not gates or clause.keys.gate in gates or clause.implied
            is_named = not named or any(_is_named(item, name) for name in named)
            is_light = not self._options.contract_periodic or self._plan.is_retested(item.case.terms)
            return in_gate and is_named and is_light and (resumed is None or item.case.key in resumed)

        if unwanted := [item for item in items if not is_wanted(item)]:
            self._config.hook.pytest_deselected(items=unwanted)
            items[:] = filter(is_wanted, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            self._begin(session)
            return (yield)
        finally:
            if self._run.session:
                self._run.session.stopping.set()  # from here on, Ctrl-C could only cost the run its results

    def _begin(self, session: pytest.Session) -> None:
        items = [item for item in session.items if isinstance(item, CaseItem)]
        if self._measures and items:
            # Whatever another plugin or --ff has done to the order, gates run in theirs.
            order = {case: index for index, case in enumerate(self._plan.cases)}
            items.sort(key=lambda item: order[item.case])
            session.items[:] = items
            cases = [item.case for item in items]
            with _as_usage_error(), self._surviving_a_full_disk():
                self._run.begin(cases, self._options.contract_disrupt, self._options.contract_periodic)
            if self._mishap or not self._run.session:
                pytest.exit(self._mishap, pytest.ExitCode.INTERRUPTED)
            self._run.session.notices += filter(None, [self._stale_annex])
            self._progress = Progress(self._config, self._run.session)
        elif self._html:
            self._html.call_off()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """A case has no fixtures and prints nothing, and no plugin may run it again until it passes."""
        if not (self._run.session and self._progress and isinstance(item, CaseItem)):
            return None
        began = time.time()
        with self._surviving_a_full_disk(), self._progress.showing(item.case.measurement):
            result = self._run.session.result_of(item.case)
        if self._mishap:
            pytest.exit(self._mishap, pytest.ExitCode.INTERRUPTED)
        hook = self._config.hook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in outcomes.reports_of(item, result, began):
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout sets no timer: the contract says how long a measurement takes, and each job has a deadline."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> outcomes.Status | None:
        return outcomes.status_of(report)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        run = self._run
        if not run.session:
            yield
            return
        # After a full disk the hosts' jobs go on, and keep their evidence for the resumed run.
        stop_hosts = session.exitstatus == pytest.ExitCode.INTERRUPTED and not self._mishap
        with contextlib.closing(run):
            with self._surviving_a_full_disk():
                run.end(stop_hosts)
            try:
                yield
                if self._html and run.results:
                    self._html.file_copy()
            except OSError as error:
                self._mishap = self._mishap or unwritten(error)
            finally:  # another plugin's failure must not cost the run its page and its seal
                with self._surviving_a_full_disk():
                    run.seal()
        if self._mishap:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        elif run.results and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            keys = {item.case.key for item in session.items if isinstance(item, CaseItem)}
            session.exitstatus = outcomes.exit_status(case for case in run.results.cases if case.id in keys)

    @contextlib.contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self._run.folder.path
            self._mishap = f"{folder} cannot be written ({error.strerror}); make room, then use --contract-resume"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run.results and self._run.session:
            write_summary(terminalreporter, self._run.session, self._run.results, self._mishap)
        elif self._mishap:
            terminalreporter.write_line(self._mishap, red=True)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except GpuacceptError as error:
        raise pytest.UsageError(f"\n{error}" if "\n" in str(error) else str(error)) from None
    except OSError as error:
        raise pytest.UsageError(f"{error.filename}: {error.strerror}; check --contract-out") from None


def _is_named(item: CaseItem, name: str) -> bool:
    own = item.nodeid.partition("::")[2]
    return own == name or own.startswith((name + "::", name + "["))
