"""Who tests with whom and when, and which end of a slow pair is at fault. A merit is higher for a better result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Cause = Literal["host", "partner", "path", "either"]


@dataclass(frozen=True)
class Pair:
    """One test from `client` to `server`, filed as the round `name` of the host `owner`."""

    owner: str
    name: str
    client: str
    server: str


def ring(hosts: Sequence[str]) -> dict[str, str]:
    """Each host's partner. Every host is the partner of one other."""
    return dict(zip(hosts, [*hosts[1:], *hosts[:1]], strict=True)) if len(hosts) > 1 else {}


def waves(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Groups that can run at once, as no host is in two tests of a group."""
    groups: dict[int, list[Pair]] = defaultdict(list)
    busy: dict[str, set[int]] = defaultdict(set)
    for pair in pairs:
        taken = busy[pair.client] | busy[pair.server]
        wave = next(number for number in range(len(taken) + 1) if number not in taken)
        groups[wave].append(pair)
        busy[pair.client].add(wave)
        busy[pair.server].add(wave)
    return [groups[number] for number in sorted(groups)]


def trails(merit: float, other: float, margin: float) -> bool:
    return merit < other * (1 - margin)


def stand_ins(partners: Mapping[str, str], merits: Mapping[str, float], margin: float) -> dict[str, tuple[str, str]]:
    """For each host whose pair trails the best: another partner for it, and a sound host to test its partner.

    Either is empty where there is none. The work is spread over the sound pairs, so that it takes few waves.
    """
    best = max(merits.values(), default=0)
    sound = [host for host in merits if best and not trails(merits[host], best, margin)]
    chosen = {}
    for turn, host in enumerate(host for host in merits if sound and trails(merits[host], best, margin)):
        pair = (host, partners[host])
        nearest = [sound[(turn + step) % len(sound)] for step in range(min(len(sound), 3))]
        others = [*(partners[each] for each in nearest), *nearest]
        chosen[host] = (
            next((each for each in others if each not in pair), ""),
            next((each for each in nearest if each not in pair), ""),
        )
    return chosen


def cause(first: float, second: float, control: float | None, margin: float) -> Cause:
    """From the merits of the pair, of the host with another partner, and of a sound host with the first partner.

    A better second result is not enough to blame the partner: that would be retrying to a pass.
    """
    if not second:
        return "either"
    if not trails(first, second, margin):
        return "host"
    if control is None:
        return "either"
    return "partner" if trails(control, second, margin) and control < (first + second) / 2 else "path"
