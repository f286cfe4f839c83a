"""Turns a workload's lengths and prefix hashes into text that no earlier load has used."""

from __future__ import annotations

import hashlib
import os
from typing import Any, Callable

# Common words, each one token with its leading space. Being of one length, they are laid out without a Python loop.
WORDS = b"""
part time work year life food play plan body cell hand list name home mark type rest area turn risk land case head post
text cost view line tool role step book flow past kind mind path fund side term loss size word city wind team file idea
mass port rate site week love fish diet face unit half soil farm link heat stop fire code user page talk camp bill town
pack game base host wood gain tree feet foot road card goal load room news date fear root copy deal hope task rule fuel
core rock note math king gold ball hair bond sort baby walk race iron tour film milk cook star spot sand bone wall song
item cast seed plot roll meat tail make call read find grow show care take want pass feel open mean keep move look come
give hold meet live fall tell draw feed stay save rise pick seek hear send know like help need long high good real best
hard next free full sure near deep soft true easy wild slow safe late warm cool poor rich fair fast wide dark rare cold
weak blue male vast huge fine four five that with from this have your they will more were also them into some when than
over such been what most many used only well even form sign just data then each lead fact test very back both does much
main made said same less down must here pain last able else says days away upon
""".split()
_LETTERS = [bytes(word[place] for word in WORDS) for place in range(4)]
OPENING_WORDS = 8  # 64 bits, put before a real prompt


def words(seed: bytes, count: int) -> bytearray:
    """Fewer words from the same seed are the start of more, as a partial block is the start of a whole one."""
    choices, text = hashlib.shake_128(seed).digest(count), bytearray(b" ") * (5 * count)
    for place, letters in enumerate(_LETTERS, 1):
        text[place::5] = choices.translate(letters)
    return text


def fresh_salt() -> bytes:
    return os.urandom(16)


class Workload:
    """The arrays that `measures/inference/workload.py` packs, read in place."""

    def __init__(self, given: Callable[[str], bytes], block_tokens: int) -> None:
        self.arrivals: Any = memoryview(given("arrivals")).cast("d")
        self.prompt_tokens, self.output_tokens, self._ids, self._id_offsets, self._text_offsets = (
            memoryview(given(name)).cast("q")
            for name in ("prompt_tokens", "output_tokens", "block_ids", "block_offsets", "text_offsets")
        )
        self._texts = given("texts")
        self._block_tokens = block_tokens

    def __len__(self) -> int:
        return len(self.prompt_tokens)

    def text(self, row: int, salt: bytes) -> bytes:
        """As it stands between the quotes of a JSON string. Under one salt, equal hashes give equal text."""
        real = self._texts[self._text_offsets[row] : self._text_offsets[row + 1]]
        if real:
            return b"%s\\n%s" % (words(salt, OPENING_WORDS), real)
        parts, left = [], self.prompt_tokens[row]
        for block in self._ids[self._id_offsets[row] : self._id_offsets[row + 1]]:
            count = min(left, self._block_tokens)
            parts.append(words(b"%sblock%d" % (salt, block), count))
            left -= count
        return b"".join([*parts, words(b"%srow%d" % (salt, row), left)])
