from support import ROOT

from pytest_gpuaccept.measures import registry


def test_the_upgrade_steps_name_every_measure_whose_signed_method_has_changed():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    steps = "".join(part.partition("\n\n")[0] for part in changelog.split("**Sign a new annex**")[1:])
    assert [name for name in registry.names() if registry.find(name).revisions and f"`{name}`" not in steps] == []
