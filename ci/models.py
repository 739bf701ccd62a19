#!/usr/bin/env python3
"""Writes spendgate's table of models from the newest releases of two public tables.

Usage: ci/models.py [FILE]

With no FILE it rewrites the table that is built into spendgate. It needs pip, and installs nothing.
"""

import dataclasses
import datetime
import decimal
import importlib
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BUILT_IN = Path(__file__).parent.parent / "crates/spendgate-core/data/models.txt"
PROVIDER_KEYS = ["id", "name", "api_pattern", "model_match", "fallback_model_providers"]
PRICE_KEYS = ["id", "match", "context_window", "prices", "price_variants"]
MAKERS = ["anthropic", "openai", "gemini", "deepseek", "xai", "mistral"]

# What the providers' guides say of their caches. The first pattern that fits a name applies.
CACHES: list[tuple[str, dict[str, Any]]] = [
    (r"claude-(3-.*haiku|haiku-3)", {"kind": "marked", "minimum": 2048}),
    (r"claude-(fable|mythos|opus-5|haiku-5|sonnet-5-5)", {"kind": "marked", "minimum": 512}),
    (r"claude-(haiku-4|opus-4-[56])", {"kind": "marked", "minimum": 4096}),
    (r"claude-opus-4-7", {"kind": "marked", "minimum": 2048}),
    (r"claude", {"kind": "marked", "minimum": 1024}),
    (r"gpt-(5-[6-9]|[6-9])\b", {"kind": "breakpoints", "minimum": 1024}),
    (r"gemini-[12]\b", {"kind": "prefix", "minimum": 2048, "step": 1}),
    (r"gemini", {"kind": "prefix", "minimum": 4096, "step": 1}),
    (r"deepseek", {"kind": "prefix", "minimum": 64, "step": 64}),
]

# What they say of the tokens of an image. A model that none of these fits has no known rule.
IMAGES: list[tuple[str, dict[str, Any]]] = [
    (
        r"claude-(fable|mythos|opus-4-[7-9]|(opus|sonnet|haiku)-[5-9])",
        {"kind": "patches", "side": 28, "longest": 2576, "most": 4784, "each": 1},
    ),
    (r"claude", {"kind": "patches", "side": 28, "longest": 1568, "most": 1568, "each": 1}),
    (r"gpt-4-1-mini$", {"kind": "patches", "side": 32, "most": 1536, "each": 1.62}),
    (r"gpt-4-1-nano$", {"kind": "patches", "side": 32, "most": 1536, "each": 2.46}),
    (r"o4-mini$", {"kind": "patches", "side": 32, "most": 1536, "each": 1.72}),
    (r"gpt-4o-mini$", {"kind": "tiles", "base": 2833, "each": 5667}),
    (r"gpt-4(o|-1|-turbo)$", {"kind": "tiles", "base": 85, "each": 170}),
    (r"gpt-5$", {"kind": "tiles", "base": 70, "each": 140}),
    (r"o[13]$", {"kind": "tiles", "base": 75, "each": 150}),
    (r"gemini-3", {"kind": "tiles", "base": 1120, "each": 0}),
]


def as_json(value: Any) -> Any:
    """A part of genai-prices' table, in the form of its published JSON."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, str | int | float):
        return value
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    fields = value if isinstance(value, dict) else vars(value)
    return {key.rstrip("_"): as_json(item) for key, item in fields.items() if item is not None}


def line(kind: str, name: str, fields: dict[str, Any]) -> str:
    return f"{kind} {name} {json.dumps(fields, separators=(',', ':'))}"


def price_lines(providers: list[Any]) -> Iterator[str]:
    def some(holder: Any, keys: list[str]) -> Any:
        return as_json({key: getattr(holder, key) for key in keys})

    for provider in providers:
        yield line("provider", provider.id, some(provider, PROVIDER_KEYS))
        for model in provider.models:
            # A class of Unicode digits takes many times as long to compile.
            yield line("price", provider.id, some(model, PRICE_KEYS)).replace(r"\\d", "[0-9]")


def plain_name(name: str) -> str:
    """As `plain_name` in spendgate-core: no vendor, region, date or dots."""
    name = re.sub(r"^([a-z-]+\.)+(?=[a-z])", "", name.lower().rsplit("/")[-1].split("@")[0])
    name = re.sub(r"-v\d:\d.*$|-latest$", "", name)
    return re.sub(r"-\d{4}-\d\d-\d\d$|-\d{8}$|-\d{4}$", "", name).replace(".", "-")


def reasoning(name: str, entry: dict[str, Any]) -> str:
    if not entry.get("supports_reasoning"):
        # The flag is missing on some models that do nothing but reason.
        return "by-default" if re.search(r"grok-3-mini|thinking|reasoner|-r1\b", name) else "never"
    if name.startswith("claude"):
        is_on = entry.get("thinking_on_by_default") or entry.get("thinking_always_on")
    else:
        is_on = entry.get("default_reasoning_effort") != "none"
    return "by-default" if is_on else "on-request"


def facts(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    def rule(rules: list[tuple[str, dict[str, Any]]]) -> dict[str, Any] | None:
        return next((dict(rule) for pattern, rule in rules if re.match(pattern, name)), None)

    cache, fresh = rule(CACHES), entry.get("input_cost_per_token")
    if cache and entry.get("prompt_cache_min_tokens") and entry["litellm_provider"] in MAKERS:
        cache["minimum"] = int(entry["prompt_cache_min_tokens"])
    costs = ["cache_read_input_token_cost", "cache_creation_input_token_cost", "output_cost_per_token"]
    found = {
        "reasons": reasoning(name, entry),
        "most_output": int(entry.get("max_output_tokens") or 0),
        "cache": cache,
        "image": rule(IMAGES),
        "ratios": fresh and [round((entry.get(cost) or fresh) / fresh, 3) for cost in costs],
    }
    return {key: value for key, value in found.items() if value}


def model_lines(table: dict[str, Any]) -> Iterator[str]:
    by_name: dict[str, list[dict[str, Any]]] = {}
    for name, entry in table.items():
        is_chat = entry.get("mode") in ("chat", "responses")
        if (
            is_chat
            and re.fullmatch(r"[a-z][a-z0-9-]*", plain := plain_name(name))
            and plain_name(plain) == plain
        ):
            by_name.setdefault(plain, []).append(entry)
    for name, entries in sorted(by_name.items()):
        # A model's maker knows best. Of the others, one that says that it reasons is believed.
        best = max(entries, key=lambda it: (it["litellm_provider"] in MAKERS, reasoning(name, it) != "never"))
        # A model that searches by itself is left unknown, so that a change to it is stale.
        if not re.search(r"search|sonar|compound", name):
            yield line("model", name, facts(name, best))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*pip, "genai-prices"], check=True)
        subprocess.run([*pip, "--no-deps", "--no-compile", "litellm"], check=True)
        sys.path.insert(0, folder)
        table = json.loads(Path(folder, "litellm/model_prices_and_context_window_backup.json").read_text())
        version = importlib.metadata.version
        lines = [
            f"# Written by ci/models.py on {datetime.datetime.now(datetime.UTC).date()}.",
            f"# Prices are from genai-prices {version('genai-prices')} (MIT licence, Pydantic).",
            f"# Facts about models are from LiteLLM {version('litellm')} (MIT licence, Berri AI),",
            "# and the rules for caches and images from the providers' guides.",
            *price_lines(importlib.import_module("genai_prices.data").providers),
            *model_lines(table),
        ]
    target = Path(sys.argv[1]) if sys.argv[1:] else BUILT_IN
    draft = target.with_name(target.name + ".new")
    draft.write_text("\n".join(lines) + "\n")
    draft.replace(target)


if __name__ == "__main__":
    main()
