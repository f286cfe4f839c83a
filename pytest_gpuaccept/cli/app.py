"""`gpuaccept`: everything that is not a test run."""

import importlib
import io
import pkgutil
import sys

import typer

from .. import __version__
from ..errors import GpuacceptError
from . import commands

MISTAKE = 4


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a title may be in a script that the locale lacks
    try:
        build()(prog_name="gpuaccept")
    except GpuacceptError as error:
        print(error, file=sys.stderr)
        sys.exit(MISTAKE)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr)
        sys.exit(MISTAKE)
