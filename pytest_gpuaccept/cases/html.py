"""pytest-html's report, in the run's folder. pytest-html escapes nothing that is added here."""

import html
import shutil
from pathlib import Path
from typing import Any

import pytest

from .. import __version__
from ..run.folder import RunFolder
from ..run.plan import Plan

_COLUMNS = {"verdict": "Verdict", "force": "Force", "limit": "Promised", "measured": "Measured"}


class HtmlReport:
    def __init__(self, config: pytest.Config, folder: RunFolder, plan: Plan) -> None:
        self._config = config
        self._contract = plan.contract
        self._ours = folder.path / "report.html"
        self._theirs = getattr(config.option, "htmlpath", None)
        if hasattr(config.option, "htmlpath"):
            config.option.htmlpath = self._theirs or str(self._ours)
            config.option.self_contained_html = True
            config.pluginmanager.register(self, "gpuaccept-html")

    def call_off(self) -> None:
        """A run with no cases keeps no folder, so pytest-html must not name a report in it."""
        plugins = self._config.pluginmanager
        if self._theirs:
            return
        for plugin in plugins.get_plugins():
            if type(plugin).__name__ == "SelfContainedReport":
                plugins.unregister(plugin)

    def file_copy(self) -> None:
        """A report that the user sent elsewhere with --html is kept with the run too."""
        if self._theirs and Path(self._theirs).is_file():
            shutil.copyfile(self._theirs, self._ours)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_metadata(self, metadata: dict[str, Any]) -> None:
        # What pytest-metadata gathers from a CI's environment may hold secrets.
        metadata.clear()
        facts = {"Contract": self._contract.title, "SHA-256": self._contract.sha256, "pytest-gpuaccept": __version__}
        metadata.update({name: html.escape(value) for name, value in facts.items()})

    def pytest_html_results_table_header(self, cells: list[str]) -> None:
        cells[2:2] = [f'<th class="sortable" data-column-type="{key}">{name}</th>' for key, name in _COLUMNS.items()]

    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        properties = dict(getattr(report, "user_properties", ()))
        cells[2:2] = [f'<td class="col-{key}">{html.escape(str(properties.get(key, "")))}</td>' for key in _COLUMNS]
