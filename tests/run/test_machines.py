"""A host is not a server until a clause tests it, and a machine is one machine under any number of names."""

from support import command

from pytest_gpuaccept.run.plan import open_plan


def test_a_host_that_no_clause_tests_is_not_counted_as_a_server(lease):
    lease.hosts("gpu-01", "gpu-02", "store")
    lease.write(command("1", "echo 8", "8", hosts="gpu-*"), servers=3)
    assert open_plan(lease.contract, None)[0].hosts_of["servers"] == ["gpu-01", "gpu-02"]
    lease.write(command("1", "echo 8", "8"), servers=3)
    assert open_plan(lease.contract, None)[0].hosts_of["servers"] == ["gpu-01", "gpu-02", "store"]


def test_one_machine_under_two_names_counts_once_in_a_total(lease):
    limits = {"1": "at least 16", "2": "at least 8", "3": "at least 17"}
    run = lease.hosts("a", "b").measure(*(command(id, "echo 8", limits[id], scope="total") for id in limits))
    assert [run.case(id)["verdict"] for id in limits] == ["inconclusive", "pass", "fail"]
    assert "a, b are one machine" in run.case("1")["reason"]
