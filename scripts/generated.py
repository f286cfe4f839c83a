"""Writes the files that are made from the product's declarations. See scripts/reference."""

import json
from pathlib import Path

from json_schemas import contract_schema, hosts_schema
from reference_page import reference_page

ROOT = Path(__file__).resolve().parent.parent


def generated() -> dict[Path, str]:
    return {
        ROOT / "specs" / "contract.schema.json": json.dumps(contract_schema(), indent=1, ensure_ascii=False) + "\n",
        ROOT / "specs" / "hosts.schema.json": json.dumps(hosts_schema(), indent=1, ensure_ascii=False) + "\n",
        ROOT / "docs" / "reference.md": reference_page(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
            print(f"wrote {path.relative_to(ROOT)}")
