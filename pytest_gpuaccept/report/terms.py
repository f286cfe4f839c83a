"""A clause's terms in words, the same on the annex and the sign-off page."""

import hashlib
import json
from dataclasses import replace

from ..contract.model import Clause, Methods
from ..contract.schema import Remedy
from ..language.text import counted
from ..language.units import SHARE, TIME, show, show_exactly
from ..measures.describe import Key, keys_of
from ..run.agreement import AgreedRemedy

DAY = 86400


def methods_digest(methods: Methods) -> str:
    """The same whether they were just worked out or read back from a file."""
    spelled = json.dumps(json.loads(json.dumps(methods), parse_int=float), sort_keys=True)
    return hashlib.sha256(spelled.encode()).hexdigest()


def title_of(clause: Clause) -> str:
    return clause.keys.title or clause.keys.measure


def method_keys(clause: Clause) -> list[Key]:
    return _merged([keys_of(terms.method) for terms in clause.variants])


def baseline_keys(clause: Clause) -> list[Key]:
    """Those that differ in the comparison arm."""
    main = {key.name: key.value for key in method_keys(clause)}
    arm = _merged([keys_of(terms.baseline) for terms in clause.variants if terms.baseline])
    return [key for key in arm if key.value != main[key.name]]


def _merged(variants: list[list[Key]]) -> list[Key]:
    """A key that differs between the variants lists its value in each, in their order."""
    return [
        same[0] if len({key.value for key in same}) == 1 else replace(same[0], value=" | ".join(k.value for k in same))
        for same in zip(*variants, strict=True)
    ]


def remedy_sentences(remedy: Remedy | AgreedRemedy | None) -> list[str]:
    if not remedy:
        return []
    sentences = [remedy.text] if remedy.text else []
    if remedy.credits:
        tiers = (f"{share(tier.credit)} from a shortfall of {share(tier.shortfall)}" for tier in remedy.credits)
        sentences.append(f"Service credit, as a share of a month's fee: {'; '.join(tiers)}.")
    if within := remedy.claim_within:
        length = show_exactly(within, TIME) if within % DAY else counted(int(within // DAY), "day")
        since = "the breach" if remedy.claim_from == "breach" else "the end of the month of the breach"
        sentences.append(f"A claim may be made within {length} of {since}.")
    return sentences


def share(value: float) -> str:
    return show(value, SHARE, digits=6, trim=True)
