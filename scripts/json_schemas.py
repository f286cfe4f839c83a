"""JSON Schemas of the contract and the hosts file, for editors. `gpuaccept check` is stricter."""

import copy
from typing import Any

from pydantic import BaseModel

from pytest_gpuaccept.contract.schema import ClauseKeys, ContractKeys
from pytest_gpuaccept.hosts.inventory import HostEntry, HostsFile
from pytest_gpuaccept.measures import registry
from pytest_gpuaccept.measures.base import Measure
from pytest_gpuaccept.measures.describe import procedure

Schema = dict[str, Any]
DIALECT = "https://json-schema.org/draft/2020-12/schema"
SCALAR = {"type": ["string", "number", "boolean"]}
VALUES = {"type": "array", "items": SCALAR, "minItems": 1}
ANCHORS = {"patternProperties": {r"^([xX]-|\.)": {}}}
LIMIT = {"anyOf": [SCALAR, VALUES, {"type": "object", "additionalProperties": {"anyOf": [SCALAR, VALUES]}}]}
# These hold for converted values in base units, and not for what is written.
_NOT_AS_WRITTEN = {"title", "default", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "gt", "ge", "le"}


def contract_schema() -> Schema:
    top, clause = _of(ContractKeys), _of(ClauseKeys)
    definitions = {**top.pop("$defs"), **clause.pop("$defs"), "Clause": clause, "Limit": LIMIT}
    top["properties"]["clauses"]["items"] = _reference("Clause")
    top["properties"]["servers"] |= {"anyOf": [SCALAR, {"type": "object", "additionalProperties": SCALAR}]}
    keys = clause["properties"]
    keys["measure"] = {"enum": registry.names()}
    keys["remedy"] = {"anyOf": [SCALAR, _reference("Remedy")]}
    keys["method"]["type"] = ["object", "null"]
    keys["require"]["minProperties"] = 1
    clause["allOf"] = [_for_measure(registry.find(name), definitions) for name in registry.names()]
    return {"$schema": DIALECT, "title": "A pytest-gpuaccept contract", **top, **ANCHORS, "$defs": definitions}


def hosts_schema() -> Schema:
    top, host = _of(HostsFile), _of(HostEntry)
    definitions = {**top.pop("$defs"), **host.pop("$defs", {}), "Host": host}
    by_name = {"type": "object", "additionalProperties": {"anyOf": [_reference("Host"), {"type": "null"}]}}
    description = top["properties"]["hosts"]["description"]
    top["properties"]["hosts"] = {"description": description, "anyOf": [by_name, VALUES, {"type": "string"}]}
    return {"$schema": DIALECT, "title": "A pytest-gpuaccept hosts file", **top, **ANCHORS, "$defs": definitions}


def _for_measure(measure: Measure[Any], definitions: Schema) -> Schema:
    method = _of(measure.method)
    definitions |= method.pop("$defs", {})
    required = method.pop("required", [])
    definitions[measure.name] = method | {"description": procedure(measure), "type": ["object", "null"]}
    limits = {metric.name: {"description": metric.meaning, **_reference("Limit")} for metric in measure.metrics}
    keys = {
        "method": _reference(measure.name),
        "each": {"propertyNames": {"enum": list(method["properties"])}, "additionalProperties": VALUES},
        "baseline": {"propertyNames": {"enum": sorted({*measure.location_keys, "setup", "clause"})}},
        "require": {"properties": limits, "additionalProperties": False},
    }
    rules: Schema = {"properties": keys}
    if required:
        # A required key may stand in `each` instead.
        stated = {"required": ["method"], "properties": {"method": {"required": required}}}
        rules |= {"if": {"not": {"required": ["each"]}}, "then": stated}
    return {"if": {"required": ["measure"], "properties": {"measure": {"const": measure.name}}}, "then": rules}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _of(model: type[BaseModel]) -> Schema:
    return _tidied(copy.deepcopy(model.model_json_schema()))


def _tidied(schema: Schema) -> Schema:
    kept = {key: value for key, value in schema.items() if key not in _NOT_AS_WRITTEN}
    for key, value in kept.items():
        if key in ("properties", "$defs"):
            kept[key] = {name: _tidied(each) for name, each in value.items()}
        elif key == "anyOf":
            kept[key] = [_tidied(each) for each in value if each != {"type": "null"}]
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            kept[key] = _tidied(value)
        elif key == "description":
            kept[key] = " ".join(value.split())
    if len(kept.get("anyOf", ())) == 1:
        kept = kept.pop("anyOf")[0] | kept
    return kept
