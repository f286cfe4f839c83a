"""`plan` is where a tenant reads what someone else's contract would run, so no key may escape it."""

from typing import Any

import pytest
from support import clause

from pytest_gpuaccept.advice.estimate import steps_of
from pytest_gpuaccept.advice.opening import in_gates, open_early
from pytest_gpuaccept.cli.plan_text import print_plan
from pytest_gpuaccept.language.fields import Name
from pytest_gpuaccept.language.money import AmountText, PriceText
from pytest_gpuaccept.measures import registry
from pytest_gpuaccept.measures.describe import fields_of
from pytest_gpuaccept.measures.roles import Role, parts_of

# These have a grammar of their own, which no command, path or URL fits.
NOT_FREE = [[*parts_of([each])][1:] for each in (Name, AmountText, PriceText)]
# The least that a clause needs beside the keys under test: its method, and its limits.
CLAUSES = {
    "checkpoint": ({"path": "/data", "size": "1 GB"}, {"save_time": "1 s", "load_time": "1 s"}),
    "command": ({}, {"value": "1"}),
    "gpu.compute": ({"precision": "bf16"}, {"flops": "1 TFLOPS"}),
    "inference": ({"endpoint": "http://127.0.0.1:1/v1", "cache": "restore"}, {"ttft_p50": "1 s"}),
    "model_load": ({}, {"load_time": "1 s"}),
    "network.collective": ({}, {"bus_bandwidth": "1 GB/s"}),
    "recovery": ({"event": "reboot", "path": "/data"}, {"recovery_time": "1 min"}),
}


def parts_by_key(name):
    fields = fields_of(registry.find(name).method)
    return {key: [*parts_of([field.annotation, *field.metadata])] for key, field in fields.items()}


def keys_that_run_code(name):
    return [key for key, parts in parts_by_key(name).items() if Role.COMMAND in parts or Role.LAUNCH in parts]


def holds_free_text(parts):
    return (str in parts or Any in parts) and not any(all(each in parts for each in kind) for kind in NOT_FREE)


@pytest.mark.parametrize("name", registry.names())
def test_every_key_that_holds_free_text_has_one_role(name):
    roles = {
        key: [part for part in parts if isinstance(part, Role)]
        for key, parts in parts_by_key(name).items()
        if holds_free_text(parts)
    }
    assert "setup" in roles
    assert {key: found for key, found in roles.items() if len(found) != 1} == {}


@pytest.mark.parametrize("name", [name for name in registry.names() if set(keys_that_run_code(name)) - {"setup"}])
def test_a_plan_shows_every_command_and_launch_key(lease, capsys, name):
    method, require = CLAUSES[name]
    values = {key: f"NCCL_{key.upper()}=theirs" for key in keys_that_run_code(name)}
    lease.write(clause("1", name, method | values, require), servers=2).hosts_file.unlink()
    plan, _ = open_early(lease.contract, None)
    print_plan(plan, steps_of(plan, in_gates(plan, None)), named=False)
    shown = capsys.readouterr().out
    assert [key for key, value in values.items() if value not in shown] == []


def test_an_absent_document_is_not_called_a_trace(lease):
    lease.write(clause("1", "attestation", {"document": "later.pdf"}, {"attested": "yes"}))
    plan, _ = open_early(lease.contract, None)
    assert [step.absent_traces for step in steps_of(plan, in_gates(plan, None))] == [[]]
