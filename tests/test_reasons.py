"""Reasons as data, and the rule for the whole package: a code is a literal, and has one wording."""

import ast
import functools
import json
import random
import re
from collections import defaultdict
from string.templatelib import Interpolation, Template

import pytest
from support import ROOT

from pytest_gpuaccept.errors import HostError, Unmeasurable
from pytest_gpuaccept.reasons import Reason, _name_of, joined

PACKAGE = ROOT / "pytest_gpuaccept"


def called(node):
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def calls_of(kinds, paths):
    """The calls of these classes and their subclasses, each with its `file:line`."""
    trees = {path: list(ast.walk(ast.parse(path.read_text()))) for path in paths}
    classes = (node for nodes in trees.values() for node in nodes if isinstance(node, ast.ClassDef))
    bases = {node.name: set(map(called, node.bases)) for node in classes}
    while subclasses := {name for name, own in bases.items() if own & kinds} - kinds:
        kinds |= subclasses
    return [
        (f"{path.relative_to(ROOT)}:{node.lineno}", with_wording_in_place(node, nodes))
        for path, nodes in trees.items()
        for node in nodes
        if isinstance(node, ast.Call) and called(node.func) in kinds
    ]


def with_wording_in_place(call, nodes):
    """A long wording may be given a name just before the call."""
    if len(call.args) > 1 and isinstance(name := call.args[1], ast.Name):
        for node in nodes:
            if isinstance(node, ast.Assign) and called(node.targets[0]) == name.id:
                call.args[1] = node.value if 0 < call.lineno - node.end_lineno <= 10 else call.args[1]
    return call


@functools.cache
def calls_with_a_code():
    """errors.py is left out, since it only hands its callers' codes on."""
    agent = set((PACKAGE / "agent").rglob("*.py"))
    controller = set(PACKAGE.rglob("*.py")) - agent
    calls = calls_of({"Failure", "Refusal"}, sorted(agent)) + calls_of({"Reason", "Unmeasurable"}, sorted(controller))
    return [(place, call) for place, call in calls if not place.startswith("pytest_gpuaccept/errors.py:")]


def code_of(call):
    """None unless it is a literal in snake_case."""
    code = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
    return code if isinstance(code, str) and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", code) else None


def wording_of(call):
    """Its words with each value's name in braces. None unless it is a t-string, or the agent's plain string."""
    match call.args[1:2]:
        case [ast.TemplateStr(values=parts)]:
            return "".join(
                part.value if isinstance(part, ast.Constant) else f"{{{_name_of(part.str)}}}" for part in parts
            )
        case [ast.Constant(value=str(words))] if called(call.func) in ("Failure", "Refusal", "Interrupted"):
            return words
    return None


def test_every_reason_has_a_literal_code_and_wording():
    assert len(calls_with_a_code()) > 100
    faults = [place for place, call in calls_with_a_code() if code_of(call) is None or wording_of(call) is None]
    assert not faults, "\n".join(["These lack a literal snake_case code, or a literal wording:", *faults])


def test_each_code_has_one_wording():
    places = defaultdict(dict)
    for place, call in calls_with_a_code():
        if code := code_of(call):
            places[code][wording_of(call)] = place
    faults = [
        f"{place}: {code}: {words}" for code, own in places.items() if len(own) > 1 for words, place in own.items()
    ]
    assert not faults, "\n".join(["These codes have several wordings:", *faults])


@pytest.mark.parametrize(
    ("source", "code", "wording"),
    [
        ('Reason("few_samples", t"{show(self.total):,} samples")', "few_samples", "{total} samples"),
        ('Refusal("no_tool", "{name} is absent", name=name)', "no_tool", "{name} is absent"),
        ('Reason("few_samples", f"{total} samples")', "few_samples", None),
        ('Unmeasurable("It broke")', None, None),
        ("Reason(code, wording)", None, None),
    ],
)
def test_the_scan_reads_a_call(source, code, wording):
    call = ast.parse(source, mode="eval").body
    assert (code_of(call), wording_of(call)) == (code, wording)


def test_the_sentence_is_made_from_the_values():
    total = 12345
    reason = Reason("few_samples", t"{total:,} samples cannot bound it")
    assert reason.as_explanation() == {
        "why": {"code": "few_samples", "values": {"total": 12345}},
        "text": "12,345 samples cannot bound it",
    }


def test_a_value_is_named_after_its_expression_and_none_is_lost():
    late, mount, LIMIT, one, other = 1.26, {"path": "/data"}, 3, 1 + 2j, 5 + 6j
    reason = Reason("any", t"{round(late, LIMIT)} {mount['path']} {LIMIT} {one.real} {other.real} {one.real}")
    assert reason.values == {"late": 1.26, "path": "/data", "limit": 3, "real": 1, "real_": 5}


def test_braces_in_a_tools_words_stay_as_they_are():
    said = "{0} {said} %s"
    assert str(Reason("tool_failed", t"it said: {said}")) == "it said: {0} {said} %s"


def test_a_code_is_found_inside_another_reason_but_not_in_its_words():
    causes, said = [Reason("shared", t"it was shared")], "cached"
    outer = Reason("biased", t"{causes}, {said}")
    assert [outer.has(code) for code in ("biased", "shared", "cached")] == [True, True, False]


def test_joining_drops_what_is_absent_or_repeated():
    one, other = Reason("one", t"first"), Reason("other", t"second")
    assert (joined(), joined(None, None), joined(None, one, one)) == (None, None, one)
    assert str(joined(one, None, other, one)) == "first; second"


def test_an_error_carries_its_reason_and_keeps_its_kind():
    host = "gpu-01"
    error = HostError.because(Unmeasurable("silent", t"{host} is silent").why)
    assert (type(error), str(error), error.why.values) == (HostError, "gpu-01 is silent", {"host": "gpu-01"})


def any_reason(dice, depth=2):
    choices = [dice.randrange(3), dice.choice([0.5, 1e300]), dice.choice(["", "a; b", "显存 {x}"]), ROOT, None]
    if depth:
        choices += [any_reason(dice, depth - 1), [any_reason(dice, depth - 1) for _ in range(dice.randrange(3))]]
    code = dice.choice("abcd")
    return Reason(code, Template(f"{code}: ", Interpolation(dice.choice(choices), "value")))


def codes_in(data):
    return set(re.findall(r'"code": "(\w+)"', json.dumps(data)))


@pytest.mark.parametrize("seed", range(5))
def test_any_reason_survives_being_stored(seed):
    dice = random.Random(seed)
    for _ in range(200):
        reason = any_reason(dice)
        stored = json.loads(json.dumps(reason.as_explanation()))
        assert Reason.stored(stored["why"], stored["text"]).as_explanation() == reason.as_explanation()
        assert {code for code in "abcd" if reason.has(code)} == codes_in(stored["why"])


@pytest.mark.parametrize("seed", range(5))
def test_joining_keeps_order_and_does_not_depend_on_grouping(seed):
    dice = random.Random(seed)
    for _ in range(200):
        parts = [dice.choice([None, any_reason(dice, 1)]) for _ in range(4)]
        whole, cut = joined(*parts), dice.randrange(5)
        assert joined(joined(*parts[:cut]), joined(*parts[cut:])) == whole == joined(whole, whole)
        assert str(whole or "") == "; ".join(map(str, dict.fromkeys(filter(None, parts))))
