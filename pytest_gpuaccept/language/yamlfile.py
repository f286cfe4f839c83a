"""YAML with every scalar kept as text, and a line number for every value."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ..errors import Mistake, Mistakes
from .text import as_key, one_line, quoted

LARGEST_FILE = 1 << 20
DEEPEST_NESTING = 16
LARGEST_EXPANSION = 1 << 20  # characters that aliases may add in all

Where = tuple[str | int, ...]
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_UNQUOTED_SIGN = re.compile(r"^([ -]*[\w.]+: +)(>=? *\d.*?)\s*$", re.MULTILINE)
_TOO_DEEP = f"nested deeper than the limit of {DEEPEST_NESTING} levels"
_HINTS = {
    "^ *```": "remove the ``` lines, which are Markdown",
    "[{,] *[\\w.]+: +>": "write 'at least …' in words, or put the limit in quotes",
    "^ *\t": "indent with spaces, not tabs",
    "^ *[\u00a0\u3000]|:[\u00a0\u3000]": "it holds a non-breaking or full-width space; type a plain one",
    "^[^:]*：": "it holds a full-width colon; type ': '",
    "(: +|- )[*&!%@`]": "put the value in quotes",
    ": .*: ": "put a value that holds ': ' in quotes",
}


class YamlFile:
    """`data` is nested dicts, lists and strings. Mistakes gather here, so that all are reported together."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
        self.mistakes: list[Mistake] = []
        self.anchored: set[Where] = set()
        self._lines: dict[Where, int] = {}
        self._anchors: dict[str, Any] = {}
        self._expansion = 0
        self.data: Any = self._load()

    @classmethod
    def read(cls, path: Path) -> YamlFile:
        try:
            with path.open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
        except OSError as error:
            raise Mistakes([Mistake(str(path), 0, f"cannot be read: {error.strerror}")]) from None
        return cls(str(path), content)

    def line(self, where: Where) -> int:
        """The line of a value, or of the nearest thing around it that was written."""
        while where and where not in self._lines:
            where = where[:-1]
        return self._lines.get(where, 1)

    def mistake(self, where: Where, message: str) -> None:
        self.mistakes.append(Mistake(self.name, self.line(where), message))

    def raise_mistakes(self) -> None:
        if self.mistakes:
            raise Mistakes(self.mistakes)

    def _fatal(self, line: int, message: str) -> Mistakes:
        return Mistakes([*self.mistakes, Mistake(self.name, line, message)])

    def _load(self) -> Any:
        if len(self.content) > LARGEST_FILE:
            raise self._fatal(0, f"is over the limit of {LARGEST_FILE >> 20} MiB")
        try:
            return self._build(self.content)
        except yaml.reader.ReaderError as error:
            line = self.content[: error.position].count(b"\n") + 1
            raise self._fatal(line, "this is not UTF-8 text; save the file as UTF-8") from None
        except yaml.MarkedYAMLError:
            self.mistakes.clear()
        # An unquoted `>=` stops the parser. Quote it, so that the file's other mistakes are found too.
        text = self.content.decode(errors="replace")
        lines = [self._quote_sign(number, line) for number, line in enumerate(text.split("\n"), 1)]
        try:
            return self._build("\n".join(lines) if self.mistakes else self.content)
        except yaml.MarkedYAMLError as error:
            raise self._explain(error, lines) from None

    def _quote_sign(self, number: int, line: str) -> str:
        if not (match := _UNQUOTED_SIGN.match(line)):
            return line
        limit = match[2].partition(" #")[0]
        words = re.sub("^> *", "more than ", re.sub("^>= *", "at least ", limit))
        message = f'YAML cannot read an unquoted {quoted(limit)}; write {one_line(words)} or "{one_line(limit)}"'
        self.mistakes.append(Mistake(self.name, number, message))
        return match[1] + "'" + limit.replace("'", "''") + "'"

    def _explain(self, error: yaml.MarkedYAMLError, lines: list[str]) -> Mistakes:
        numbers = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
        if "nesting depth" in str(error.problem):
            return self._fatal(numbers[0] + 1, _TOO_DEEP)
        for pattern, hint in _HINTS.items():
            for number in (*numbers, max(numbers[0] - 1, 0), max(numbers[-1] - 1, 0)):
                if re.search(pattern, lines[number][:500]):
                    return self._fatal(number + 1, f"YAML cannot read this line; {hint}")
        return self._fatal(numbers[0] + 1, f"YAML cannot read this ({error.problem}); check indentation and quotes")

    def _build(self, source: bytes | str) -> Any:
        self._lines, self._anchors, self._expansion = {}, {}, 0
        events: Iterator[Any] = yaml.parse(source, Loader=_Loader)
        documents = []
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                node: Any = event
                if (value := self._value(node, events, ())) != "":
                    documents.append(value)
                if len(documents) > 1:
                    raise self._fatal(node.start_mark.line + 1, "a second YAML document begins; remove the '---'")
        return documents[0] if documents else ""

    def _value(self, event: Any, events: Iterator[Any], where: Where) -> Any:
        line = event.start_mark.line + 1
        self._lines.setdefault(where, line)
        if len(where) > DEEPEST_NESTING:
            raise self._fatal(line, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                name = quoted(f"&{event.anchor}")
                raise self._fatal(line, f"no anchor {name} stands before this alias; add one, or quote a leading *")
            self._count_expansion(self._anchors[event.anchor], len(where), line)
            return self._anchors[event.anchor]
        if event.tag:
            self.mistakes.append(Mistake(self.name, line, f"{quoted(event.tag)} is a YAML tag; put it in quotes"))
        value = self._content(event, events, where)
        if event.anchor:
            self._anchors[event.anchor] = value
            self.anchored.add(where)
        return value

    def _count_expansion(self, value: Any, depth: int, line: int) -> None:
        """Aliases of aliases multiply, so a few lines could stand for gigabytes."""
        self._expansion += len(value) + 1 if isinstance(value, str) else 1
        if self._expansion > LARGEST_EXPANSION:
            raise self._fatal(line, f"its aliases stand for more than the limit of {LARGEST_EXPANSION >> 20} MiB")
        if depth > DEEPEST_NESTING:
            raise self._fatal(line, _TOO_DEEP)
        if not isinstance(value, str):
            for part in (*value, *value.values()) if isinstance(value, dict) else value:
                self._count_expansion(part, depth + 1, line)

    def _content(self, event: Any, events: Iterator[Any], where: Where) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return event.value
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(events, where)
        items: list[Any] = []
        while not isinstance(event := next(events), yaml.SequenceEndEvent):
            items.append(self._value(event, events, (*where, len(items))))
        return items

    def _mapping(self, events: Iterator[Any], where: Where) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        first_lines: dict[str, int] = {}
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise self._fatal(line, "a key must be plain text; put it in quotes")
            key, spelled = event.value, as_key(event.value)
            if spelled in first_lines:
                message = f"{quoted(key)} is repeated (first on line {first_lines[spelled]}); keep one"
                self.mistakes.append(Mistake(self.name, line, message))
            first_lines.setdefault(spelled, line)
            self._lines[(*where, key)] = self._lines[(*where, spelled)] = line
            value = self._value(next(events), events, (*where, spelled))
            # As in Compose and GitLab files, such a key at the top only holds anchors.
            if where or not key.lower().startswith(("x-", ".")):
                mapping[key] = value
        return self._merged(mapping, where) if "<<" in mapping else mapping

    def _merged(self, own: dict[str, Any], where: Where) -> dict[str, Any]:
        """A mapping's own keys win, in any spelling, and then those of the first mapping that it merges."""
        merged, sources = dict[str, Any](), own.pop("<<")
        for source in (own, *(sources if isinstance(sources, list) else [sources])):
            if not isinstance(source, dict):
                raise self._fatal(
                    self.line((*where, "<<")), "`<<` merges mappings; give it an alias of one, like *base"
                )
            for key, value in source.items():
                merged.setdefault(as_key(key), (key, value))
        return dict(merged.values())
