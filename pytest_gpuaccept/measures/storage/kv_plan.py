"""Runs a trace through a prefix cache, and lists the reads and writes that result."""

from array import array
from collections import OrderedDict
from dataclasses import dataclass, field

lazy from ...traces import Trace

PAGE = 4096
Key = int | tuple[int, int]  # a prefix block's id, or the request and place of a block that nothing shares


def whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def _column() -> array[int]:
    return array("q")


@dataclass
class KvPlan:
    """The columns are those of the agent's `Script`."""

    firsts: array[int] = field(default_factory=_column)
    misses: array[int] = field(default_factory=_column)
    slots: array[int] = field(default_factory=_column)
    lengths: array[int] = field(default_factory=_column)
    after: array[int] = field(default_factory=_column)  # the write that must have ended first, or -1
    slots_used: int = 0
    primed: int = 0  # bytes
    written: int = 0
    read: int = 0
    restores: int = 0
    hit_tokens: int = 0
    prompt_tokens: int = 0

    def columns(self) -> dict[str, bytes]:
        return {name: getattr(self, name).tobytes() for name in ("firsts", "misses", "slots", "lengths", "after")}

    def summary(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}

    def add(self, slot: int, length: int, after: int) -> int:
        self.slots.append(slot)
        self.lengths.append(length)
        self.after.append(after)
        return len(self.slots) - 1


@dataclass(slots=True)
class _Entry:
    slot: int
    tokens: int
    write: int


def plan_replay(trace: Trace, bytes_per_token: int, capacity: int | None, primed: bool) -> KvPlan:
    """`capacity` is in blocks. A primed cache is as one pass of the same trace leaves it."""
    cache = _Cache(trace, bytes_per_token, capacity)
    plan = KvPlan()
    if primed:
        cache.replay(KvPlan())
        for entry in sorted(cache.entries.values(), key=lambda entry: entry.slot):
            plan.add(entry.slot, whole_pages(entry.tokens * bytes_per_token), -1)
            entry.write = -1
        plan.primed = sum(plan.lengths)
    cache.replay(plan)
    plan.slots_used = len(cache.entries)
    return plan


class _Cache:
    """It drops the block that was used longest ago, and the end of a prompt before its start."""

    def __init__(self, trace: Trace, bytes_per_token: int, capacity: int | None) -> None:
        self._trace, self._bytes_per_token, self._capacity = trace, bytes_per_token, capacity
        self.entries: OrderedDict[Key, _Entry] = OrderedDict()

    def replay(self, plan: KvPlan) -> None:
        trace, block = self._trace, self._trace.block_tokens
        for request, tokens in enumerate(trace.prompt_tokens.tolist()):
            keys: list[Key] = trace.blocks(request).tolist()
            keys += [(request, place) for place in range(len(keys), -(-tokens // block))]
            blocks = [(key, min(block, tokens - place * block)) for place, key in enumerate(keys[: self._capacity])]
            plan.firsts.append(len(plan.slots))
            hits = self._restore(blocks, plan)
            plan.misses.append(len(plan.slots))
            for key, held in blocks[hits:]:
                self._store(key, held, plan)
            for key, _ in reversed(blocks):
                self.entries.move_to_end(key)
            plan.restores += bool(hits)
            plan.prompt_tokens += tokens
        plan.firsts.append(len(plan.slots))

    def _restore(self, blocks: list[tuple[Key, int]], plan: KvPlan) -> int:
        """A block is of use only if all those before it are there too."""
        for hits, (key, tokens) in enumerate(blocks):
            entry = self.entries.get(key)
            if entry is None or entry.tokens < tokens:
                return hits
            self.entries.move_to_end(key)
            length = whole_pages(tokens * self._bytes_per_token)
            plan.add(entry.slot, length, entry.write)
            plan.read += length
            plan.hit_tokens += tokens
        return len(blocks)

    def _store(self, key: Key, tokens: int, plan: KvPlan) -> None:
        entry = self.entries.pop(key, None)
        if entry:
            tokens = max(tokens, entry.tokens)
        elif len(self.entries) == self._capacity:
            entry = self.entries.popitem(last=False)[1]
        else:
            entry = _Entry(len(self.entries), 0, -1)
        length = whole_pages(tokens * self._bytes_per_token)
        entry.tokens, entry.write = tokens, plan.add(entry.slot, length, entry.write)
        plan.written += length
        self.entries[key] = entry
