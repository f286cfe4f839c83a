import random
from collections import ChainMap

import pytest

from pytest_gpuaccept.contract.load import load_contract
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.language.yamlfile import YamlFile


def read(text):
    return YamlFile("lease.yaml", text.encode()).data


def test_own_keys_win_in_any_spelling_and_then_the_first_merged():
    text = "x-a: &a {Block size: a, jobs: a}\n.b: &b {jobs: b, path: b}\nmethod: {<<: [*a, *b], block_size: own}"
    assert read(text) == {"method": {"block_size": "own", "jobs": "a", "path": "b"}}


def test_any_mix_of_aliases_and_merges_reads_as_if_written_out():
    dice = random.Random(3)
    for _ in range(200):
        lines, written_out = [], {}
        for name in "uvwxyz":
            own = {key: dice.choice([*written_out, name * 2]) for key in dice.sample("abcd", 2)}
            merged = dice.choices(list(written_out), k=2) if written_out else []
            keys = [f"{key}: {'*' * (value in written_out)}{value}" for key, value in own.items()]
            keys.insert(dice.randrange(3), f"<<: [{', '.join(f'*{each}' for each in merged)}]")
            lines.append(f"{name}: &{name} {{{', '.join(keys)}}}")
            own = {key: written_out.get(value, value) for key, value in own.items()}
            written_out[name] = dict(ChainMap(own, *map(written_out.get, merged)))
        assert read("\n".join(lines)) == written_out


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "limit of 1 MiB"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 20}]", ":2: its aliases stand for more"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(20)), "nested deeper"),
        ("a: &a [*a]", ":1: no anchor '&a'"),
        ("a: &a text\nb: {<<: *a}", ":2: `<<` merges mappings"),
    ],
)
def test_what_cannot_be_expanded_is_refused_with_its_line(text, said):
    with pytest.raises(Mistakes, match=said):
        read(text)


def test_a_key_that_only_holds_an_anchor_gets_the_remedy(lease):
    clause = "{id: 1, measure: command, method: *how, require: {value: 1}}"
    lease.contract.write_text(f"contract: x\ndefaults: &how {{run: echo 1}}\nclauses: [{clause}]")
    with pytest.raises(Mistakes, match=r":2: unknown key 'defaults'.*begin its name with x-"):
        load_contract(lease.contract)
    lease.contract.write_text(lease.contract.read_text().replace("defaults", "x-defaults"))
    assert load_contract(lease.contract).terms("1")[0].method.run == "echo 1"
