"""Finds the simple commands in a shell script, and what stands around each. It reads POSIX sh and everyday bash."""

from __future__ import annotations

import re

_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&?|&(?!>)|[;\n)]|\Z")
_REDIRECTION = re.compile(r"(?:\d*|\{\w+\})(?:<<<|<<-?|>>|[<>]&|<>|>\||[<>](?!\())|&>>?")
_KEYWORD = re.compile(r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|[{}!]|\[\[)(?=[\s;&|()<>]|\Z)")
_FUNCTION = re.compile(r"function[ \t]+([\w.:-]+)(?:[ \t]*\([ \t]*\))?|([\w.:-]+)[ \t]*\([ \t]*\)")
_ASSIGNMENT = re.compile(r"\w+(?:\[[^]]*\])?\+?=")
_TIME = re.compile(r"time(?: +-p)?(?=\s)")
_ANSI_STRING = re.compile(r"\$'(?:\\.|[^\\'])*'", re.DOTALL)
_IGNORING = re.compile(r"\s*(?:true|:)\s*(?:$|[;)}`#])", re.MULTILINE)
_RETRYING = re.compile(r"\s*(?:break|exit 0|return 0)\b")
_CLOSERS = ("", ")", ";;", ";&", ";;&", "then", "elif", "else", "fi", "do", "done", "esac", "}")
_ENDS = {"if": "fi", "while": "done", "until": "done", "for": "done", "select": "done", "{": "}"}


class Simple:
    """One program or builtin, with its assignments and redirections."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.words: list[str] = []
        self.places: list[int] = []  # where each word starts
        self.feeds: list[Simple] | None = None  # the last stage of the pipeline that reads its output
        self.forked = False  # it is a whole stage before a pipe, so it has a shell to itself
        self.captured = False  # its output goes to a variable or a file
        self.background = False
        self.tested_by = ""  # what looks at its status: if, while, until, !, || or ignored, which is `|| true`
        self.then = False  # `&&` follows


class Script:
    """Raises `ValueError` where it cannot follow the text."""

    def __init__(self, text: str, bash: bool, start: int = 0, end: int | None = None) -> None:
        self.commands: list[Simple] = []
        self.functions: dict[str, list[Simple]] = {}
        self._text, self._at, self._bash = text[:end], start, bash
        self._documents: list[tuple[str, bool, bool]] = []  # here-documents that begin at the next line
        self._list_until("")
        for call in reversed(self.commands):
            for command in self.functions.get(call.words[0], ()):
                command.tested_by = command.tested_by or call.tested_by
                command.captured |= call.captured or call.feeds is not None
                command.then |= call.then

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match

    def _sees(self, *texts: str) -> bool:
        return self._text.startswith(texts, self._at)

    def _next(self) -> str | None:
        """The operator or keyword that comes next: empty at the end, and None before anything else."""
        self._take(_BLANK)
        match = _OPERATOR.match(self._text, self._at) or _KEYWORD.match(self._text, self._at)
        return match[0] if match else None

    def _skip(self, *tokens: str) -> str:
        token = self._next()
        if not token or token not in tokens:
            return ""
        self._at += len(token)
        while token == "\n" and self._documents:
            self._document(*self._documents.pop(0))
        return token

    def _skip_lines(self) -> None:
        while self._skip("\n"):
            pass

    def _list_until(self, closer: str) -> None:
        self._list()
        if self._next() != closer:
            raise ValueError(self._at)
        self._at += len(closer)

    def _list(self) -> None:
        self._skip_lines()
        while self._next() not in _CLOSERS:
            first = len(self.commands)
            self._and_or()
            if self._skip(";", "&") == "&":
                for command in self.commands[first:]:
                    command.background = True
            self._skip_lines()

    def _and_or(self) -> None:
        first = len(self.commands)
        self._pipeline()
        while operator := self._skip("&&", "||"):
            self._skip_lines()
            for command in self.commands[first:]:
                command.then |= operator == "&&"
            if operator == "||":
                self._test(first, "ignored" if _IGNORING.match(self._text, self._at) else "||")
            elif _RETRYING.match(self._text, self._at):
                self._test(first, "if")
            self._pipeline()

    def _test(self, first: int, by: str) -> None:
        for command in self.commands[first:]:
            # After a pipe, `|| true` is there for grep's sake, and excuses no tool.
            if not command.tested_by and not (by == "ignored" and command.feeds is not None):
                command.tested_by = by

    def _pipeline(self) -> None:
        first = last = len(self.commands)
        negated = self._skip("!")
        self._take(_BLANK)
        if self._bash:
            self._take(_TIME)
        stage = self._command()
        while self._skip("|", "|&"):
            if stage:
                stage.forked = True
            self._skip_lines()
            last = len(self.commands)
            stage = self._command()
        for command in self.commands[first:last]:
            if command.feeds is None and not command.tested_by:
                command.feeds = self.commands[last:]
            command.captured |= command.tested_by == "ignored"
        if negated:
            self._test(first, "!")

    def _command(self) -> Simple | None:
        keyword = self._next()
        if function := self._take(_FUNCTION):
            first = len(self.commands)
            self._skip_lines()
            self._command()
            self.functions[function[1] or function[2]] = self.commands[first:]
        elif keyword == "[[" or (self._bash and self._sees("((")):
            self._expression()
        elif self._sees("("):
            self._at += 1
            self._list_until(")")
        elif keyword == "case":
            self._case()
        elif keyword in _ENDS:
            self._block(keyword)
        elif keyword is None:
            return self._simple()
        else:
            raise ValueError(self._at)
        while self._next() is None and self._redirection():
            pass
        return None

    def _expression(self) -> None:
        command = Simple(self._at)
        command.words = [self._text[self._at : self._at + 2]]
        if self._skip("[["):
            while not (self._sees("]]") and self._text[self._at - 1].isspace()):
                self._piece()
            self._at += 2
        else:
            self._brackets("(", ")")
        command.end = self._at
        self.commands.append(command)

    def _block(self, keyword: str) -> None:
        part = self._skip(keyword)
        if keyword in ("for", "select"):
            if self._next() is None and self._sees("(("):
                self._brackets("(", ")")
            while self._next() != "do":
                if not self._skip(";", "\n"):
                    self._word()
        while part != _ENDS[keyword]:
            first = len(self.commands)
            self._list()
            if part in ("if", "elif", "while", "until"):
                self._test(first, "if" if part == "elif" else part)
            part = self._skip("then", "elif", "else", "do", _ENDS[keyword])
            if not part:
                raise ValueError(self._at)

    def _case(self) -> None:
        self._skip("case")
        self._word()
        self._skip_lines()
        self._word()
        self._skip_lines()
        while not self._skip("esac"):
            self._at += self._sees("(")
            while not self._skip(")"):
                self._skip("|")
                self._word()
            self._list()
            self._skip(";;", ";&", ";;&")
            self._skip_lines()

    def _simple(self) -> Simple:
        command = Simple(self._at)
        while not _OPERATOR.match(self._text, self._at):
            place = self._at
            if redirection := self._redirection():
                command.captured |= bool(re.match(r"[1&]?>[>|]?\s*(?!/dev/null)[^&>|\s]", redirection))
            elif not _ASSIGNMENT.match(word := self._word()) or command.words:
                command.words.append(word)
                command.places.append(place)
            command.end = self._at
            self._take(_BLANK)
        if command.words:
            self.commands.append(command)
        return command

    def _redirection(self) -> str:
        operator = self._take(_REDIRECTION)
        if not operator:
            return ""
        target = self._word()
        if operator[0].lstrip("0123456789") in ("<<", "<<-"):
            name = re.sub(r"""['"\\]""", "", target)
            self._documents.append((name, name == target, operator[0].endswith("-")))
        return operator[0] + target

    def _document(self, name: str, expands: bool, indented: bool) -> None:
        start = r"(?<!\\\n)" * expands + r"\t*" * indented
        end = re.compile(rf"^{start}{re.escape(name)}$\n?|\Z", re.MULTILINE).search(self._text, self._at)
        assert end
        while expands and self._at < end.start():
            self._piece(quoted=True)
        self._at = end.end()

    def _word(self) -> str:
        self._take(_BLANK)
        start = self._at
        while self._at < len(self._text):
            if self._sees("<(", ">("):
                self._substitution()
            elif self._sees("(") and self._at > start and self._text[self._at - 1] in "=?*+@!":  # an array or a pattern
                self._brackets("(", ")")
            elif self._text[self._at] in " \t\n;&|()<>":
                break
            else:
                self._piece()
        if self._at == start:
            raise ValueError(start)
        return self._text[start : self._at]

    def _piece(self, quoted: bool = False) -> None:
        """Pass one character, or one whole quotation or expansion."""
        if self._at >= len(self._text):
            raise ValueError(self._at)
        if self._sees("\\", "$$"):
            self._at += 2
        elif self._sees("$((", "${"):
            self._at += 1
            opener, closer = ("{", "}") if self._sees("{") else ("(", ")")
            self._brackets(opener, closer, quoted)
        elif self._sees("$("):
            self._substitution()
        elif self._sees("`"):
            self._backquotes()
        elif quoted:
            self._at += 1
        elif self._sees("'"):
            self._at = self._text.index("'", self._at + 1) + 1
        elif self._sees('"'):
            self._at += 1
            while not self._sees('"'):
                self._piece(quoted=True)
            self._at += 1
        elif not (self._bash and self._take(_ANSI_STRING)):
            self._at += 1

    def _brackets(self, opener: str, closer: str, quoted: bool = False) -> None:
        self._at += 1
        while not self._sees(closer):
            if self._sees(opener):
                self._brackets(opener, closer, quoted)
            else:
                self._piece(quoted and not self._sees('"'))
        self._at += 1

    def _substitution(self) -> None:
        first = len(self.commands)
        self._at += 2
        self._list_until(")")
        for command in self.commands[first:]:
            command.captured = True

    def _backquotes(self) -> None:
        end = re.compile(r"(?:\\.|[^\\`])*`", re.DOTALL).match(self._text, self._at + 1)
        if not end or re.search(r'\\[`"\\]', end[0]):  # such escapes change what the text inside means
            raise ValueError(self._at)
        for command in Script(self._text, self._bash, end.start(), end.end() - 1).commands:
            command.captured = True
            self.commands.append(command)
        self._at = end.end()
