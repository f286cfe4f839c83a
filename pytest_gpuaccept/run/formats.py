"""Brings run.json and results.json of earlier formats up to date, in memory. No other code knows those formats."""

import contextlib
from pathlib import Path
from typing import Any

from ..hosts.inventory import select
from ..language.limits import parse_limit
from ..language.text import as_key, plain
from ..language.units import SHARE, TIME, Dimension, parse_quantity
from ..language.yamlfile import YamlFile
from ..measures import registry
from ..reasons import Why
from .agreement import Bounds, Fee

Json = dict[str, Any]
NOT_IN_FORMAT_1 = frozenset({"agreement", "why", "subject", "note"})
"""The fields that are made up here, so that `verify` does not hold a run of format 1 to them."""
_CODES = {"deselected": "deselected", "deferred": "deferred", "the run ended before this was measured": "not_reached"}


def record_from_1(record: Json) -> Json:
    withheld = {
        measurement: {host: {"why": _why(text), "text": text} for host, text in hosts.items()}
        for measurement, hosts in record.get("withheld", {}).items()
    }
    return record | {"build": "", "withheld": withheld}


def results_from_1(results: Json, record: Json, contract: Path) -> Json:
    """Format 1 kept the terms only in the contract. They are taken from it with none of today's checks on it."""
    top, clauses = _keys(YamlFile.read(contract).data), dict[str, Json]()
    written = {plain(keys["id"]): keys for keys in map(_keys, top["clauses"])}
    for case in {(case["clause"], case["metric"], str(case["variant"])): case for case in results["cases"]}.values():
        id, group = case["clause"], case["clause"].partition("-")[2] or "all"
        keys: Json = written.get(id, {"title": "Distinct servers", "hosts": group})  # or it stands for `servers`
        clause = clauses.setdefault(id, _clause(case, keys, record["roster"]["hosts"]))
        tolerance = _amount(keys.get("tolerance") or top.get("tolerance", "0%"), SHARE)
        variants = list(dict.fromkeys(str(each["variant"]) for each in (*clause["limits"], case)))
        bounds = _bounds(case, record["methods"][id][variants.index(str(case["variant"]))]["main"], tolerance)
        clause["limits"].append({"metric": case["metric"], "variant": case["variant"], "bounds": bounds})
    agreement = {
        "parties": top.get("parties", {}),
        "fee": Fee.of(top.get("fee")),
        "credit_cap": _amount(top.get("credit_cap", "100%"), SHARE),
        "gates": [gate | {"id": plain(gate["id"])} for gate in map(_keys, top.get("gates", []))],
        "clauses": list(clauses.values()),
    }
    cases = [case | {"why": _why(case["reason"])} for case in results["cases"]]
    return results | {"build": "", "agreement": agreement, "cases": cases}


def _why(sentence: str) -> Why:
    return {"code": _CODES.get(sentence.partition(":")[0], "unspecified"), "values": {"text": sentence}}


def _clause(case: Json, keys: Json, roster: dict[str, list[str]]) -> Json:
    hosts, remedy = keys.get("hosts", "all"), keys.get("remedy")
    total_of = select(roster, [hosts] if isinstance(hosts, str) else hosts) if case["host"] == "total" else []
    stored = {"id": case["clause"], "gate": case["gate"], "measure": case["measure"], "total_of": total_of}
    return keys | stored | {"remedy": None if remedy is None else _remedy(remedy), "limits": []}


def _remedy(written: str | Json) -> Json:
    keys: Json = {"text": written} if isinstance(written, str) else _keys(written)
    tiers = [{name: _amount(share, SHARE) for name, share in _keys(tier).items()} for tier in keys.get("credits", [])]
    return keys | {
        "credits": sorted(tiers, key=lambda tier: tier["shortfall"]),
        "claim_within": _amount(keys["claim_within"], TIME) if "claim_within" in keys else None,
        "claim_from": plain(keys.get("claim_from", "breach")).lower(),
    }


def _bounds(case: Json, method: Json, tolerance: float) -> Bounds | None:
    measure, text = registry.find(case["measure"]), case["limit"].partition(" (")[0]
    with contextlib.suppress(ValueError):  # a choice of texts, which was not stored as it was written
        if metric := measure.metric(case["metric"], measure.method.model_construct(**method), text):
            return Bounds.of(parse_limit(text, metric, tolerance), metric)
    return None


def _keys(mapping: Json) -> Json:
    return {as_key(key): value for key, value in mapping.items()}


def _amount(text: str, dimension: Dimension) -> float:
    return float(parse_quantity(text, dimension).amount)
