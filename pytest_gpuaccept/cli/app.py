"""`gpuaccept`: everything that is not a test run."""

import importlib
import pkgutil
import sys
lazy import traceback

import typer

from .. import __version__
from ..errors import GpuacceptError
from ..streams import Streams
from . import commands

CRASH, MISTAKE = 3, 4  # as pytest has them


def build() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback(invoke_without_command=True)
    def root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
        """Acceptance tests for rented GPU servers. A test run itself is `pytest --contract=lease.yaml`."""
        if version:
            typer.echo(f"pytest-gpuaccept {__version__}")

    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    """Status 1 is a command's own finding, such as a rejection or a forgery. No failure of ours ends with it."""
    streams = Streams()
    with streams.guarded():
        status = _run(streams)
        sys.exit(MISTAKE if streams.lost_output() else status)


def _run(streams: Streams) -> int | str | None:
    try:
        build()(prog_name="gpuaccept")
    except SystemExit as end:
        # typer also ends with 1 on a broken pipe, and at the end of input.
        return MISTAKE if end.code == 1 and not isinstance(end.__context__, typer.Exit) else end.code
    except GpuacceptError as error:
        streams.complain(str(error))
        return MISTAKE
    except OSError as error:
        streams.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return MISTAKE
    except Exception:
        streams.complain(f"{traceback.format_exc()}This is a fault in gpuaccept, and says nothing about the hosts.")
        return CRASH
    return 0
