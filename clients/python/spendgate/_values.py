"""Turns a tool's arguments, results and errors into JSON, and back."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from inspect import BoundArguments, Parameter
from pathlib import PurePath
from typing import Any
from uuid import UUID


def _plain(value: Any) -> Any:
    """Raises TypeError for what is no data, such as a client."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, (date, time, Decimal, UUID, PurePath, bytes)):
        return str(value)
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted((_plain(item) for item in value), key=repr)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump())
    raise TypeError(type(value))


def arguments(bound: BoundArguments) -> dict[str, Any]:
    """What a model could have written: not `self`, nor the context that a framework passes."""
    found: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_rest = bound.signature.parameters[name].kind is Parameter.VAR_KEYWORD
        for key, item in value.items() if is_rest else [(name, value)]:
            if key not in ("self", "cls") and "Context" not in type(item).__name__:
                with suppress(TypeError, RecursionError):
                    found[key] = _plain(item)
    return found


def _class_name(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _class(name: str | None) -> Any:
    """A class that the program has loaded. A recording cannot make it import anything."""
    module, _, path = (name or "").partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def returned(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        return {"text": _plain(value)}
    try:
        return {
            "text": json.dumps(_plain(value), ensure_ascii=False),
            "is_json": True,
            "class": _class_name(value),
        }
    except (TypeError, RecursionError):
        return {"text": _plain(str(value))}


def raised(error: BaseException) -> dict[str, Any] | None:
    """Nothing for a call that was cancelled."""
    is_own = isinstance(error, Exception)
    return {"text": _plain(str(error)), "failed": True, "class": _class_name(error)} if is_own else None


def rebuilt(value: Any, class_name: str | None) -> Any:
    """The value in the type that the function returned, where that takes it."""
    kind = _class(class_name)
    with suppress(TypeError, ValueError):
        if hasattr(kind, "model_validate"):
            return kind.model_validate(value)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            return kind(**value)
        if kind in (tuple, set, frozenset, Decimal) or (isinstance(kind, type) and issubclass(kind, Enum)):
            return kind(value)
    return value


def error(message: str, class_name: str | None) -> Exception | None:
    """A recorded error in its own class. Its constructor is not called, since that may need anything."""
    kind = _class(class_name)
    if kind is None or not issubclass(kind, Exception):
        return None
    made: Exception = kind.__new__(kind)
    made.args = (message,)
    return made
