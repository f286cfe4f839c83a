"""`--lf` for cases. pytest 9.2 finds a failed item again only if it is a function, or has no brackets in its name."""

from collections.abc import Generator

import pytest


class LastFailed:
    def __init__(self) -> None:
        self._found = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        yield
        failed = config.cache.get("cache/lastfailed", {})
        self._found = sum(item.nodeid in failed for item in items)
        if self._found and config.option.lf:
            config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in failed])
            items[:] = [item for item in items if item.nodeid in failed]

    @pytest.hookimpl(wrapper=True)
    def pytest_report_collectionfinish(self) -> Generator[None, list[object], list[object]]:
        """Replaces pytest's line, which would say that the failures are not among the cases."""
        lines = yield
        ours = f"run-last-failure: rerun previous {self._found} failure{'s' * (self._found > 1)}"
        return [ours if self._found and str(line).startswith("run-last-failure:") else line for line in lines]
