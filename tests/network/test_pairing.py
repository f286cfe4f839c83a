import random

import pytest

from pytest_gpuaccept.measures.network.pairing import Pair, cause, ring, stand_ins, waves

MARGIN = 0.05


@pytest.mark.parametrize("count", [2, 3, 4, 5, 64, 4095])
def test_a_ring_takes_two_waves_or_three_and_no_host_is_in_two_tests(count):
    hosts = [f"gpu-{n}" for n in range(count)]
    groups = waves(Pair(host, "", host, partner) for host, partner in ring(hosts).items())
    assert len(groups) == 2 + count % 2
    assert sorted(pair.client for group in groups for pair in group) == sorted(hosts)
    for group in groups:
        assert len({host for pair in group for host in (pair.client, pair.server)}) == 2 * len(group)


@pytest.mark.parametrize("seed", range(200))
def test_each_host_gets_its_own_figure_and_not_its_partners(seed):
    dice = random.Random(seed)
    hosts = [f"gpu-{n}" for n in range(dice.randint(3, 40))]
    sends, receives = dict.fromkeys(hosts, 100), dict.fromkeys(hosts, 100)
    for slow in dice.sample(hosts, max(len(hosts) // 5, 1)):
        for side in dice.choice([[sends], [receives], [sends, receives]]):
            side[slow] = dice.randint(10, 80)

    def test(client, server):
        return min(sends[client], receives[server]) * dice.uniform(0.99, 1.01)

    partners = ring(hosts)
    figures = {host: test(host, partner) for host, partner in partners.items()}
    for host, (other, sound) in stand_ins(partners, dict(figures), MARGIN).items():
        assert {other, sound}.isdisjoint({host, partners[host]})
        second, control = test(host, other), test(sound, partners[host]) if sound else None
        if cause(figures[host], second, control, MARGIN) == "partner":
            figures[host] = second
    assert figures == pytest.approx(sends, rel=MARGIN + 0.02)


@pytest.mark.parametrize(
    ("first", "second", "control", "found"),
    [
        (40, 100, 41, "partner"),
        (0, 100, 0, "partner"),
        (40, 41, None, "host"),
        (40, 100, 99, "path"),  # a second try that happens to be better is no pass
        (40, 100, 90, "path"),
        (40, 100, None, "either"),
        (40, 0, None, "either"),
    ],
)
def test_the_partner_is_blamed_only_on_proof(first, second, control, found):
    assert cause(first, second, control, MARGIN) == found
