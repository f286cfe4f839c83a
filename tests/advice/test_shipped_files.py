"""Every contract and hosts file that the project shows to its users, held to the product and to the JSON Schema."""

import json
import re
import shlex

import jsonschema
import pytest
import typer
import yaml
from generated import generated
from json_schemas import contract_schema, hosts_schema
from support import ROOT

from pytest_gpuaccept.advice.check import weaknesses
from pytest_gpuaccept.advice.estimate import steps_of
from pytest_gpuaccept.advice.opening import in_gates, open_early
from pytest_gpuaccept.cli.app import build
from pytest_gpuaccept.contract.load import read_contract
from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.hosts.inventory import load_inventory
from pytest_gpuaccept.language.yamlfile import YamlFile
from pytest_gpuaccept.run.plan import open_plan


def shown_files():
    for path in sorted([*ROOT.glob("specs/**/*.yaml"), *ROOT.glob("suites/*.yaml")]):
        yield str(path.relative_to(ROOT)), path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = path.read_text()
        for fence in re.finditer(r"^```ya?ml\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            yield f"{path.relative_to(ROOT)}:{text.count(chr(10), 0, fence.start()) + 1}", fence[1]


def having(*keys):
    return {name: text for name, text in shown_files() if all(re.search(f"^{key}:", text, re.M) for key in keys)}


CONTRACTS, HOSTS_FILES = having("contract", "clauses"), having("hosts")


@pytest.fixture(scope="module")
def validators():
    schemas = {"contract": contract_schema(), "hosts": hosts_schema()}
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    return {name: jsonschema.Draft202012Validator(schema) for name, schema in schemas.items()}


def schema_errors(validator, text):
    # Through JSON, as an editor sees it: keys are text.
    data = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(data)]


def test_no_file_of_specs_or_suites_goes_unchecked():
    assert {name for name, _ in shown_files() if name.endswith(".yaml")} <= {*CONTRACTS, *HOSTS_FILES}


@pytest.mark.parametrize("name", CONTRACTS)
def test_a_contract_is_sound(name, validators, tmp_path):
    (tmp_path / "lease.yaml").write_text(CONTRACTS[name])
    assert open_early(tmp_path / "lease.yaml", None)[0].cases
    assert schema_errors(validators["contract"], CONTRACTS[name]) == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/*/lease.yaml")), ids=lambda path: path.parent.name)
def test_an_example_fits_its_hosts_file_and_has_no_weak_clause(path):
    plan, inventory = open_plan(path, None)
    assert [each for each in weaknesses(plan.contract) if each.level == "warning"] == []
    assert sum(step.seconds for step in steps_of(plan, in_gates(plan, None))) > 60
    for host in inventory.hosts.values():
        assert re.search(r"@(203\.0\.113\.\d+(:\d+)?|.*\.example)$", host.entry.ssh)


def test_the_weak_contract_in_the_docs_has_the_weaknesses_that_it_names():
    (text,) = (text for text in CONTRACTS.values() if text.startswith("contract: As first offered"))
    found = weaknesses(read_contract(YamlFile("", text.encode())))
    named = ", ".join(re.findall("# (.*)", text)).split(", ")
    assert {each.rule for each in found if each.level == "warning"} == set(named)


@pytest.mark.parametrize("name", HOSTS_FILES)
def test_a_hosts_file_is_sound(name, validators, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NODELIST", "node[1-2]")
    (tmp_path / "hosts.yaml").write_text(HOSTS_FILES[name])
    try:
        load_inventory(tmp_path / "hosts.yaml")
    except Mistakes as found:
        # A page names files that only its reader has.
        if not all("does not exist" in mistake.message for mistake in found.mistakes):
            raise
    assert schema_errors(validators["hosts"], HOSTS_FILES[name]) == []


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        ("measure: storage.io", "measure: storage.oi"),
        ("queue_depth: 8", "queue_dept: 8"),
        ("pattern: read", "pattern: reads"),
        ("sustained_bandwidth:", "sustained_bandwith:"),
        ("{path: /var/tmp}", "{}"),
        ("force: target", "force: hoped"),
        ("parties:", "party:"),
    ],
)
def test_the_schema_finds_a_slip(sound, faulty, validators):
    assert schema_errors(validators["contract"], CONTRACTS["specs/demo.yaml"].replace(sound, faulty))


def test_the_hosts_schema_finds_a_slip(validators):
    assert not schema_errors(validators["hosts"], "hosts:\n  gpu-[01-08]:\n  store: {ssh: me@store}")
    assert schema_errors(validators["hosts"], "hosts:\n  gpu-[01-08]:\n  store: {shh: me@store}")


def test_the_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run scripts/reference"


def test_every_command_in_the_docs_parses():
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]).replace("\\\n", "")
    lines = re.findall(r"^\$ gpuaccept (.*)", text, re.MULTILINE)
    assert len(lines) > 10
    commands = typer.main.get_command(build()).commands
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)
