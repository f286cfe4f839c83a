"""The waivers file: who lets which cases go, why, and until when."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from ..hosts.inventory import select
from ..language.dates import parse_date
from ..language.fields import Name, Section, Text, Texts
from ..language.text import as_key, plain, quoted, suggest
from ..language.validate import validate
from ..language.yamlfile import YamlFile
from ..run.record import CaseResult

MOST_WAIVERS = 1000


Words = Annotated[Text, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]


class WaiverKeys(Section):
    clause: Name
    metric: Text | None = None
    hosts: Annotated[Texts, Field(min_length=1)] | None = None
    each: dict[str, Text] = Field(default_factory=dict)
    name: Words
    reason: Words
    expires: Annotated[date, BeforeValidator(lambda value: parse_date(str(value)))]


class WaiversFile(Section):
    contract: Text
    waivers: list[WaiverKeys] = Field(max_length=MOST_WAIVERS)


@dataclass(frozen=True, eq=False)
class Waiver:
    number: int
    keys: WaiverKeys
    cases: list[CaseResult]  # the guaranteed ones within its reach that did not pass
    expired: bool


def load_waivers(
    path: Path, title: str, cases: list[CaseResult], groups: dict[str, list[str]], today: date
) -> list[Waiver]:
    """`groups` are those of every host. A waiver holds to the end of its last day."""
    file = YamlFile.read(path)
    written = validate(WaiversFile, file.data, file, ()) if isinstance(file.data, dict) else None
    if not written and not file.mistakes:
        file.mistake((), "this is not a waivers file; it begins `contract: TITLE` and has `waivers:`")
    elif written and plain(written.contract).casefold() != plain(title).casefold():
        file.mistake(("contract",), f"these waivers are of {quoted(written.contract)}, but the runs of {quoted(title)}")
    file.raise_mistakes()
    assert written
    by_clause: dict[str, list[CaseResult]] = {}
    for case in cases:
        by_clause.setdefault(case.clause, []).append(case)
    waivers = []
    for index, keys in enumerate(written.waivers):
        reach = _reach(file, index, keys, by_clause, groups)
        needed = [case for case in reach if case.guaranteed and case.verdict != "pass"]
        waivers.append(Waiver(index + 1, keys, needed, keys.expires < today))
    file.raise_mistakes()
    return waivers


def _reach(
    file: YamlFile, index: int, keys: WaiverKeys, by_clause: dict[str, list[CaseResult]], groups: dict[str, list[str]]
) -> list[CaseResult]:
    key = "clause"
    try:
        if not (cases := by_clause.get(keys.clause)):
            raise ValueError(f"the contract has no clause {quoted(keys.clause)}; {suggest(keys.clause, by_clause)}")
        if keys.metric:
            key, metrics = "metric", dict.fromkeys(case.metric for case in cases)
            if not (cases := [case for case in cases if case.metric == as_key(keys.metric)]):
                raise ValueError(f"the clause has no limit on {quoted(keys.metric)}; {suggest(keys.metric, metrics)}")
        for name, value in keys.each.items():
            key = "each"
            if not (cases := [case for case in cases if _same(case.variant.get(as_key(name)), value)]):
                raise ValueError(f"the clause's `each` has no {quoted(f'{name}: {value}')}; write one that it has")
        if keys.hosts:
            key, hosts = "hosts", set(select({case.host: groups.get(case.host, []) for case in cases}, keys.hosts))
            cases = [case for case in cases if case.host in hosts]
    except ValueError as error:
        file.mistake(("waivers", index, key), str(error).replace("in the hosts file", f"of clause {keys.clause}"))
        return []
    return cases


def _same(value: int | str | None, written: str) -> bool:
    return value is not None and plain(str(value)).replace(" ", "") == plain(written).replace(" ", "")
