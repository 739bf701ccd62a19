"""Turns a tool's arguments, results and errors into JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import BoundArguments, Parameter
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ._types import COLLECTIONS, class_name, field_names, loaded_class, shape


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _plain(value: Any) -> tuple[Any, dict[str, Any]]:
    """Returns a value as JSON, and its shape. Raises TypeError for what is no data, such as a client."""
    if hasattr(type(value), "model_dump"):
        with suppress(TypeError):
            return _plain(value.model_dump())[0], shape(value, {}, {})
        return _plain(value.model_dump(mode="json"))[0], shape(value, {}, {})
    if isinstance(value, COLLECTIONS):
        items = [_plain(item) for item in value]
        if isinstance(value, (set, frozenset)):
            items.sort(key=lambda item: repr(item[0]))
        shapes = {str(index): item[1] for index, item in enumerate(items)}
        return [item[0] for item in items], shape(value, shapes, {})
    names = field_names(type(value))
    if names is not None or isinstance(value, Mapping):
        pairs = list(value.items()) if names is None else [(name, getattr(value, name)) for name in names]
        fields = {
            _text(str(key.value if isinstance(key, Enum) else key)): _plain(item) for key, item in pairs
        }
        keys = {"class": class_name(pairs[0][0])} if pairs and type(pairs[0][0]) is not str else {}
        shapes = {key: item[1] for key, item in fields.items()}
        return {key: item[0] for key, item in fields.items()}, shape(value, shapes, keys)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value), {"class": class_name(value)}
    return _scalar(value), shape(value, {}, {})


def _scalar(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)[0]
    if isinstance(value, str):
        return _text(value)
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, (date, time, Decimal, UUID, PurePath, bytes)):
        return _text(str(value))
    raise TypeError(type(value))


def arguments(bound: BoundArguments) -> dict[str, Any]:
    """All that is data, but for `self` and a framework's context. The proxy keeps what a model wrote."""
    found: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_rest = bound.signature.parameters[name].kind is Parameter.VAR_KEYWORD
        for key, item in value.items() if is_rest else [(name, value)]:
            if key not in ("self", "cls") and "Context" not in type(item).__name__:
                with suppress(TypeError, ValueError, RecursionError):
                    found[key] = _plain(item)[0]
    return found


def returned(value: object) -> dict[str, Any]:
    if isinstance(value, str) and not isinstance(value, Enum):
        return {"text": _text(value)}
    try:
        data, types = _plain(value)
    except (TypeError, ValueError, RecursionError):
        return {"text": _text(str(value))}
    text = json.dumps(data, ensure_ascii=False)
    return {"text": text, "is_json": True, "class": class_name(value), "types": types}


def raised(error: BaseException) -> dict[str, Any] | None:
    """Nothing for a call that was cancelled."""
    is_own = isinstance(error, Exception)
    return {"text": _text(str(error)), "failed": True, "class": class_name(error)} if is_own else None


def error(message: str, name: str | None) -> Exception | None:
    """A recorded error in its own class. Its constructor is not called, since that may need anything."""
    kind = loaded_class(name)
    if kind is None or not issubclass(kind, Exception):
        return None
    made: Exception = kind.__new__(kind)
    made.args = (message,)
    return made
