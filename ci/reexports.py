"""Names what the types that `spendgate` re-exports from core have lost. `ci/semver` runs it."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any


def plain(shape: Json) -> Json:
    """A type without what differs between two builds: ids, and the paths by which it was imported."""
    if isinstance(shape, list):
        return [plain(part) for part in shape]
    if not isinstance(shape, dict):
        return shape
    return {
        key: value.rsplit("::")[-1] if key == "path" else plain(value)
        for key, value in shape.items()
        if key != "id"
    }


def members(index: Json, item: Json) -> Iterator[str]:
    """What a program can rely on in a type."""
    [(kind, inner)] = item["inner"].items()
    fields = inner["kind"].get("plain", {}).get("fields", []) if kind == "struct" else []
    for field in (index[str(number)] for number in fields):
        yield f"field {field['name']}: {plain(field['inner'])}"
    for variant in (index[str(number)] for number in inner.get("variants", [])):
        yield f"variant {variant['name']}"
    if "non_exhaustive" not in item["attrs"]:
        yield f"exactly {len(fields) + len(inner.get('variants', []))} public fields or variants"
    for block in (index[str(number)]["inner"]["impl"] for number in inner["impls"]):
        if block["trait"] is None:
            for method in (index[str(number)] for number in block["items"]):
                signature = method["inner"].get("function", {}).get("sig")
                types = signature and plain([[it for _, it in signature["inputs"]], signature["output"]])
                yield f"{method['name']}: {types}"
        elif not block["is_negative"] and block["blanket_impl"] is None:
            yield f"impl {plain(block['trait'])}"


def surface(file: str, names: set[str]) -> set[str]:
    index = json.loads(Path(file).read_text())["index"]
    types = [it for it in index.values() if it["name"] in names and {"struct", "enum"} & it["inner"].keys()]
    return {f"{item['name']}: {member}" for item in types for member in members(index, item)}


def main() -> int:
    lib, old, new = sys.argv[1:]
    exports = re.findall(r"pub use spendgate_core::[^;]*", Path(lib).read_text())
    names = set(re.findall(r"\b[A-Z]\w+", " ".join(exports)))
    released = surface(old, names)
    lost = sorted(released - surface(new, names))
    print(
        *lost, f"{len(lost)} of {len(released)} members of {len(names)} re-exported types are lost.", sep="\n"
    )
    return 1 if lost or not released else 0


if __name__ == "__main__":
    sys.exit(main())
