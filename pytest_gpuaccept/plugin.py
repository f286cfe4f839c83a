"""pytest's entry point. It loads in every pytest run, so it imports the product only for `--contract`."""

import tempfile
from collections.abc import Generator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpuaccept", "acceptance tests for rented GPU servers").addoption
    add("--contract", metavar="FILE", help="test this contract's clauses, and collect nothing else")
    add("--contract-hosts", metavar="FILE", help="the hosts file (default: hosts.yaml beside the contract)")
    add("--contract-out", metavar="DIR", default="acceptance", help="where runs are kept (default: acceptance)")
    add("--contract-gate", metavar="ID", action="append", default=[], help="only this gate; may be repeated")
    add("--contract-disrupt", action="store_true", help="allow events, filling a volume and resetting a server's cache")
    add("--contract-periodic", action="store_true", help="a re-test: only light clauses, deferred on a busy host")
    add("--contract-resume", action="store_true", help="go on with this contract's unfinished run")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    options = early_config.known_args_namespace
    if getattr(options, "contract", None):
        options.noconftest = True
        try:
            tempfile.TemporaryFile().close()
        except OSError:  # pytest's capture would end the process with status 1, which means a breach
            options.capture = "no"
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_cmdline_main")
def pytest_guard_exit_status(config: pytest.Config) -> Generator[None, int, int]:
    if config.option.contract is None:
        return (yield)
    from .cases.own_failures import guarding

    return (yield from guarding(config))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    options = config.option
    if options.contract is not None and not (options.help or options.version):
        # Not a lazy import: pytest reads every name in a plugin's module, which would load it in every run.
        from .cases.hooks import ContractPlugin

        config.pluginmanager.register(ContractPlugin(config), "gpuaccept-contract")
    elif any(getattr(options, f"contract_{name}") for name in ("hosts", "gate", "disrupt", "periodic", "resume")):
        raise pytest.UsageError("the --contract-… options need --contract=FILE")


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    """pytest itself says only that it found no tests in a YAML file."""
    config = session.config
    has_terminal = config.pluginmanager.has_plugin("terminalreporter")
    if exitstatus == pytest.ExitCode.USAGE_ERROR and config.option.contract is None and has_terminal:
        for name in (name for name in config.args if name.lower().endswith((".yaml", ".yml"))):
            config.get_terminal_writer().line(f"\nIf {name} is a contract, give it as --contract={name}")
