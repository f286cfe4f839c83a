import pytest

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.hosts.inventory import expand, load_inventory, select


def load(tmp_path, text):
    (tmp_path / "hosts.yaml").write_text(text)
    return load_inventory(tmp_path / "hosts.yaml")


def test_ranges_expand_as_slurm_writes_them():
    assert expand("gpu-[08-10,12],store") == ["gpu-08", "gpu-09", "gpu-10", "gpu-12", "store"]
    assert expand("r[1-2]n[1-2]") == ["r1n1", "r1n2", "r2n1", "r2n2"]


def test_settings_at_the_top_hold_for_hosts_that_do_not_say_otherwise(tmp_path):
    inventory = load(tmp_path, "timeout: 3 s\nhosts:\n  a-[1-2]:\n  b: {timeout: 1 min}\n")
    assert {name: host.entry.timeout for name, host in inventory.hosts.items()} == {"a-1": 3, "a-2": 3, "b": 60}


def test_a_clause_selects_by_name_group_and_pattern():
    groups = {"gpu-1": ["big"], "gpu-2": [], "store": ["big"]}
    assert select(groups, ["big"]) == ["gpu-1", "store"]
    assert select(groups, ["store", "GPU-*"]) == ["gpu-1", "gpu-2", "store"]
    with pytest.raises(ValueError, match="gpu-3"):
        select(groups, ["gpu-[1-3]"])


@pytest.mark.parametrize(
    ("hosts", "said"),
    [
        ("a-[1-999999999]:", "limit of 4,096"),
        ("a-[1-99]-[1-99]-[1-99]:", "limit of 4,096"),
        ("a-[3-1]:", "not a range"),
        ("a-[1-2]:\n  a-2:", "listed twice"),
        ("total:", "cannot name a host"),
        ("a;reboot:", "cannot name a host"),
        ("a: {ssh: -oProxyCommand=x}", "not an SSH destination"),
        ("a: {ssh: b, local: true}", "exclude each other"),
        ("a: {via: kubectl exec pod}", "list of words"),
        ("a: {tools: ./absent}", "does not exist"),
    ],
)
def test_mistakes(tmp_path, hosts, said):
    with pytest.raises(Mistakes, match=rf"hosts.yaml:[23]: .*{said}"):
        load(tmp_path, f"hosts:\n  {hosts}\n")
