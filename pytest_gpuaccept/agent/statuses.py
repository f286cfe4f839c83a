"""Sees the status of each program in a tenant's script, under bash, dash and busybox alike.

A shell reports only the last status. So each simple command becomes `{ COMMAND || _gpuaccept_saw N; }`, which notes
a status other than 0 in a file and hands it on. That starts no program, and writes nothing while all goes well.
Where that would change what the script does, the command is watched in another way, or not at all.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from typing import Any

from .basics import read_text
from .shell_syntax import Script, Simple

BROKEN_PIPE = 141  # as in `... | head -1`
_TERMINATED = 143
_SAW = "_gpuaccept_saw"
_UNSEEN = "unseen"  # noted in place of a status, where the status would mislead
# Commands that ask a question, and the statuses by which they say no.
_QUESTIONS = (
    (r"(z|bz|xz)?[ef]?grep|rg|test|\[\[?|\(\(|let|expr|read|getopts|cmp|diff|pgrep|pkill|pidof|killall|lsof", (1,)),
    (r"eval|fuser|findmnt|which|type|hash|ps|kill -0|dpkg(-query)? -[slW]|rpm -q\w*|jq( \S+)* -\w*e\w*", (1,)),
    (r"command -[vV]", (1, 127)),
    (r"systemctl( -\S+)* (is-[\w-]+|status)", (1, 3, 4)),
    (r"mountpoint", (1, 32)),
    (r"getent", (2,)),
)
# These fail when there is nothing to do.
_TIDYING = r"(rm|rmdir|mkdir|kill|umount|(docker|podman) (rm|stop|kill)|tmux kill-\w+)( |$)"
_COUNTING = r"\bwc\b|grep( -\w+)* (-\w*c|--count)|\bNR\b"
_WRAPPERS = ("sudo", "env", "timeout", "nice", "ionice", "nohup", "stdbuf", "time", "command", "busybox", "xargs")
_NOT_ALONE = frozenset("\n;&|(`!")
_HIDE_MORE = ("sudo", "journalctl", "sh -")  # their own status does not tell all
_SHELL_STARTERS = ("sh", "bash", "dash", "ash", "find")
_WRAPPER_ARGUMENT = r"-.*|\w+=.*|[\d.]+[smhd]?|\{\}"
# They run no program, or steer the shell.
_LEFT_ALONE = r"[:.]|true|source|exec|return|break|continue|shift|(un)?set|shopt|local|export|declare|trap|alias"
_ERREXIT = r"\b(set|sh)( [-+]\w+)* -\w*e|errexit"
_SOURCING = r"(?m)(^|[;&|({'\"]|then|else|do)\s*(\.|source|eval)\s"  # any name may then be a function's
_REPLACING = r"xargs.* (-\w*I ?|-i|--replace=)(?!\{\}|%)\S"  # `xargs -I x` would rewrite our own text
# What would find the shell that runs our braces, in place of a program in the background.
_FINDS_JOBS = r"\$\{?[!$]|\bjobs\b|\b(kill|wait|fg|disown)\b[^\n;|]* %"


class _Call:
    """A simple command, and the program that it runs behind any `sudo` or `timeout`."""

    def __init__(self, command: Simple, script: str, pipefail: bool) -> None:
        self.command, self.pipefail = command, pipefail
        self.text = script[command.start : command.end]
        self.inner: list[_Call] = []  # those of the script in `sh -c '…'`
        self.wrappers: list[str] = []
        words = [word.strip("\\'\"") for word in command.words]
        while os.path.basename(words[0]) in _WRAPPERS and " ".join(words[:2]).lower() != "command -v":
            rest = [at for at, word in enumerate(words) if at and not re.fullmatch(_WRAPPER_ARGUMENT, word)]
            if not rest:
                break
            self.wrappers.append(os.path.basename(words[0]))
            words = words[rest[0] :]
        self.program = os.path.basename(words[0])
        self.line = " ".join([self.program, *words[1:]])
        self.silenced = bool(re.search(r"[2&]>", self.text))
        reader = r"\$\{?PIPESTATUS" if command.feeds is not None else r"\$\{?(\?|PIPESTATUS)"
        self.status_read = bool(re.match(rf"[^\n;]*[\n;]\s*[^\n;]*{reader}", script[command.end :]))

    @property
    def noes(self) -> tuple[int, ...]:
        noes = next((noes for pattern, noes in _QUESTIONS if re.match(f"({pattern})( |$)", self.line)), ())
        if noes and "xargs" in self.wrappers:  # it gives 123 for any failure, so only stderr tells them apart
            return () if self.silenced else (123,)
        return noes

    def brackets(self, number: int, keep_errexit: bool, in_quotes: bool) -> tuple[str, str]:
        """What goes before and after it. `||` switches `set -e` off in all the shell code that a command runs."""
        saw, unseen = f"{_SAW} {number}", f"{_SAW} {number} {_UNSEEN}"
        sudo = "sudo -n " * ("sudo" in self.wrappers)
        if self.command.feeds is not None:
            saw += " piped"
        if self.program == "exit":
            return "{ ( ", f" ) || {saw} || {self.line}; }}"
        if keep_errexit and self.command.feeds is None:
            return "{ ", f"; {saw}; }}"
        if keep_errexit and self.command.forked and not in_quotes:
            return f"{{ trap '{saw} && exit 0' EXIT; ", "; }"
        assigns = re.search(r"printf +-v|\$\(\(|\$\{\w+:?=", self.text) and not self.command.forked
        if self.program in ("echo", "printf") and self.command.feeds is not None and not assigns:
            return "{ ( ", f" ) || {_SAW} {number} builtin; }}"  # SIGPIPE ends the shell that runs a builtin
        if self.program == "journalctl" and not re.search(r" (--user|-D|--dir|--file|--root|-M)", self.line):
            # It shows an empty log, with status 0, to a user who may not read the system's.
            log = "-k" if re.search(r" (-[a-z]*k|--dmesg)", self.line) else "--system"
            readable = f"{sudo}journalctl -q {log} -n 1 2>/dev/null | grep . >/dev/null"
            return "{ ", f" && {{ {readable} || {unseen}; }} || {saw}; }}"
        if sudo and self.noes:  # a refusal by sudo has status 1 too
            return "{ ", f" || {saw} || {_SAW}_sudo {number}; }}"
        return "{ ", f" || {saw}; }}"


class Statuses:
    """`script` is the one to run, and `failures` says afterwards what failed in it."""

    def __init__(self, script: str, bash: bool, log: str) -> None:
        self._text, self._log = script, log
        self._calls: list[_Call] = []
        self._edits: list[tuple[int, str]] = []
        self._prelude = (
            f'{_SAW}() {{ set -- $? "$1" "${{2-}}"; '
            f"case $1$3 in 0*|{BROKEN_PIPE}piped) return 0;; {BROKEN_PIPE}builtin) exit 0;; esac; "
            f'{{ echo "$2 $1 $3" >>{shlex.quote(log)}; }} 2>/dev/null || :; [ "$3" = {_UNSEEN} ] || return "$1"; }}; '
            f'{_SAW}_sudo() {{ set -- $? "$1"; sudo -n true 2>/dev/null || {_SAW} "$2" {_UNSEEN}; return "$1"; }}; '
        )
        if bash and re.search(r"\b(export -f|declare -(fx|xf))\b", script):
            self._prelude += f"export -f {_SAW} {_SAW}_sudo; "
        self._functions: dict[str, list[Simple]] = {}
        self._last: int | None = None  # the call whose status is the script's, and which is run as it is
        self._bash, self.script, self.followed = bash, script, True
        # The status of a lone command is the script's, so it is run as it is, and looked at only if it fails.
        self._alone = not _NOT_ALONE.intersection(script.strip()) and not any(word in script for word in _HIDE_MORE)
        if not self._alone:
            self._parse()
        if self._edits:
            for place, text in sorted(self._edits, key=lambda edit: edit[0])[::-1]:
                self.script = self.script[:place] + text + self.script[place:]
            self.script = self._prelude + self.script
        if any(call.inner for call in self._calls):
            open(log, "w").close()  # or `sudo sh -c` would make a file that only root can read

    def _parse(self) -> None:
        try:
            self._watch(self._bash, self._bash, 0, len(self._text))
        except (ValueError, RecursionError):
            self.followed, self._calls, self._edits = False, [], []

    def _watch(self, bash: bool, pipefail: bool, start: int, end: int) -> list[_Call]:
        script, first = Script(self._text, bash, start, end), len(self._calls)
        pipefail |= "pipefail" in self._text[start:end]
        self._functions.update(script.functions)
        errexit = bool(re.search(_ERREXIT, self._text))
        for command in script.commands:
            call, number = _Call(command, self._text, pipefail), len(self._calls)
            if self._must_stay(call):
                continue
            self._calls.append(call)
            # A shell gives way to its last command. Were it to stay, `pkill -f` would find it by the script's text.
            if call.program in ("pgrep", "pkill") and not call.wrappers and not self._text[command.end :].strip():
                self._last = number
                continue
            before, after = call.brackets(number, errexit and self._runs_shell_code(call), bool(start))
            self._edits.append((command.start, before))
            if not start and call.program in _SHELL_STARTERS and not re.search(_REPLACING, call.text):
                call.inner = self._watch_inner(command)
            self._edits.append((command.end, after))
        return self._calls[first:]

    def _must_stay(self, call: _Call) -> bool:
        """Whether watching it would change what the script does."""
        command, name = call.command, call.command.words[0].strip("\\'\"")
        if name in self._functions or re.fullmatch(_LEFT_ALONE, name):
            return True
        if name == "exit":
            return not re.fullmatch(r"exit [1-9]\d?", " ".join(command.words))
        if command.background:
            return name in ("nohup", "setsid") or bool(re.search(_FINDS_JOBS, self._text))
        if re.search(r"\b(declare|typeset) -f\b", self._text):  # the functions' text goes where ours is unknown
            return any(command in body for body in self._functions.values())
        last_word_read = re.match(r"[^\n;']*([\n;]\s*[^\n;']*)?\$\{?_\b", self._text[command.end :])
        return bool(last_word_read) and command.feeds is None and not command.captured

    def _runs_shell_code(self, call: _Call) -> bool:
        if call.noes or call.program == "journalctl":  # their answers must be seen, even where they end the script
            return call.program == "eval"
        may_be_function = re.search(_SOURCING, self._text) or "$" in call.command.words[0]
        substitutes = re.search(r"[$<>]\((?!\()|`|<<(?!<)", call.text)
        return bool(substitutes or (may_be_function and not call.wrappers and call.program != "echo"))

    def _watch_inner(self, command: Simple) -> list[_Call]:
        for at, (word, place) in enumerate(zip(command.words, command.places)):
            plain = re.fullmatch(r"""'[^']*'|"\w([^"\\`$]|\$[\w{]|\\\$\w)*\"""", word)
            starter = r"(?:^|[ /])(ba|da|a)?sh((?: -[a-z]*o \w+| --?[a-z]+)*) -[a-z]*c$"
            if plain and (shell := re.search(starter, " ".join(command.words[:at]))):
                inner = self._watch(shell[1] == "ba", "pipefail" in shell[2], place + 1, place + len(word) - 1)
                self._edits.append((place, shlex.quote(self._prelude)))
                for call in inner:
                    call.command.tested_by = call.command.tested_by or command.tested_by
                return inner
        return []

    def failures(self, status: int) -> list[dict[str, Any]]:
        """Each command that did not end with 0, once, given the script's own status. See `evidence.record.Failed`."""
        noted = []
        if self._alone:
            if not status:
                return []
            self._parse()
            noted.append((0, status, ""))
        elif status and self._last is not None:
            noted.append((self._last, status, ""))
        for line in dict.fromkeys(read_text(self._log).splitlines()):
            if match := re.fullmatch(r"(\d+) (\d+) ?(\w*)", line):
                noted.append((int(match[1]), int(match[2]), match[3]))
        with contextlib.suppress(OSError):
            os.remove(self._log)
        noted = [each for each in noted if each[0] < len(self._calls)]
        failed = {self._calls[number].command for number, _, _ in noted}
        return [self._describe(self._calls[number], code, mark == _UNSEEN, failed) for number, code, mark in noted]

    def _describe(self, call: _Call, status: int, unseen: bool, failed: set[Simple]) -> dict[str, Any]:
        command, piped = call.command, call.command.feeds is not None
        # Without pipefail, the script learns of a failure in a pipe only if the last stage fails too.
        noticed = not piped or call.pipefail or bool(failed.intersection(command.feeds or ()))
        explained = any(inner.command in failed for inner in call.inner)
        stopped = status == _TERMINATED and (command.background or call.program == "wait")
        if unseen:
            kind = "unreadable"
        elif status in call.noes or status == BROKEN_PIPE or explained or command.tested_by == "until":
            kind = "answer"
        elif stopped or (re.match(_TIDYING, call.line) and status < 126):
            kind = "tidying"
        elif command.tested_by == "ignored" and command.captured and self._would_count_complaint(call):
            kind = "unhandled"
        else:
            kind = "handled" if call.status_read or (command.tested_by and noticed) else "unhandled"
        used = piped or command.captured
        return {
            "program": call.program[:80],
            "status": status,
            "kind": kind,
            "piped": piped,
            "asked": not used and (call.status_read or command.then or command.tested_by in ("if", "while", "!")),
            "replaced": not piped and not command.then and command.tested_by in ("||", "ignored"),
            "silenced": call.silenced,
        }

    def _would_count_complaint(self, call: _Call) -> bool:
        """Many tools, nvidia-smi among them, say on stdout that they failed, and `wc -l` would make that a figure."""
        return call.program not in ("ls", "cat", "find", "du") and bool(re.search(_COUNTING, self._text))


def hidden_failure(failures: list[dict[str, Any]]) -> dict[str, Any] | None:
    """For a script that does something, and prints no figure: the first failure that its author did not allow for."""
    unhandled = (each for each in failures if each["kind"] == "unhandled")
    return next((each for each in unhandled if each["piped"] or not each["silenced"]), None)
