"""pytest's entry point. It loads in every pytest run, so it imports the product only for `--contract`."""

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


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "contract", None):
        early_config.known_args_namespace.noconftest = True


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
