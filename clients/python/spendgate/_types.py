"""Gives a recorded result its types again: those that the function declares, or else those that it had."""

from __future__ import annotations

import ast
import dataclasses
import sys
import types
import typing
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

COLLECTIONS = (list, tuple, set, frozenset, deque)
_OF_JSON = (str, int, float, bool, list, dict, type(None))


def class_name(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def loaded_class(name: str | None) -> Any:
    """A class that the program has loaded. A recording cannot make it import anything."""
    module, _, path = (name or "").partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def field_names(kind: Any) -> list[str] | None:
    """The fields of a dataclass or of an attrs class."""
    fields = (
        dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else getattr(kind, "__attrs_attrs__", None)
    )
    return None if fields is None else [field.name for field in fields]


def shape(value: Any, parts: Mapping[str, dict[str, Any]], keys: dict[str, Any]) -> dict[str, Any]:
    """What JSON does not say of a value, given the shapes of its parts and of its keys."""
    found: dict[str, Any] = {} if type(value) in _OF_JSON else {"class": class_name(value)}
    first = next(iter(parts.values()), {})
    if all(part == first for part in parts.values()):
        found["each"] = first
    else:
        found["parts"] = {key: part for key, part in parts.items() if part}
    return {key: item for key, item in {**found, "keys": keys}.items() if item}


def declared(owner: Callable[..., Any], name: str) -> Any:
    """One annotation of a function or a class. Another may name what only a type checker imports."""
    for base in getattr(owner, "__mro__", [owner]):
        with suppress(Exception):
            only = types.SimpleNamespace(__annotations__={name: base.__annotations__[name]})
            return typing.get_type_hints(only, vars(sys.modules[base.__module__]))[name]
    return Any


def rebuilt(value: Any, hint: Any, recorded: Mapping[str, Any]) -> Any:
    """The value in its type. One that a fault has made unfit for it stays as it is."""
    if value is not None:
        for kind, arguments in _candidates(value, hint, loaded_class(recorded.get("class"))):
            with suppress(Exception):
                return _build(value, kind, arguments, recorded)
    return value


def _options(hint: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """The classes that an annotation allows, each with its type arguments."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union or origin is getattr(types, "UnionType", typing.Union):
        return [option for member in arguments for option in _options(member)]
    # These belong to `NewType` and to an alias from a `type` statement.
    for attribute in ("__supertype__", "__value__"):
        if hasattr(hint, attribute):
            return _options(getattr(hint, attribute))
    kind = origin or hint
    return [(kind, arguments)] if isinstance(kind, type) and kind is not Any else [(object, ())]


def _candidates(value: Any, hint: Any, recorded: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """The class that the value had comes first, if the annotation allows it."""
    had, options = recorded or type(value), _options(hint)
    allowed = []
    for kind, arguments in options:
        # A `TypedDict` or a `Protocol` refuses the test.
        with suppress(TypeError):
            if issubclass(had, kind):
                allowed.append((had, arguments))
    return [*allowed, *options, (had, ())]


def _build(value: Any, kind: Any, arguments: tuple[Any, ...], recorded: Mapping[str, Any]) -> Any:
    def part(key: object, item: Any, hint: Any) -> Any:
        return rebuilt(item, hint, recorded.get("parts", {}).get(str(key), recorded.get("each", {})))

    names = field_names(kind)
    if hasattr(kind, "model_validate"):
        with suppress(ValueError):
            return kind.model_validate(value)
        return kind.model_validate(value, by_name=True)
    if names is not None:
        fields = {name: part(name, item, declared(kind, name)) for name, item in value.items()}
        return _instance(kind, fields)
    if isinstance(value, dict) and issubclass(kind, Mapping):
        key_hint, hint = arguments if len(arguments) == 2 else (Any, None)
        return (kind if hasattr(kind, "fromkeys") and not hasattr(kind, "default_factory") else dict)(
            {
                rebuilt(key, key_hint, recorded.get("keys", {})): part(key, item, hint or declared(kind, key))
                for key, item in value.items()
            }
        )
    if isinstance(value, list) and issubclass(kind, COLLECTIONS):
        if hasattr(kind, "_fields"):
            arguments = tuple(declared(kind, name) for name in kind._fields)
        if not issubclass(kind, tuple) or len(arguments) != len(value) or ... in arguments:
            arguments = (arguments[:1] or (Any,)) * len(value)
        items = [part(index, item, arguments[index]) for index, item in enumerate(value)]
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    return _scalar(value, kind, is_recorded=loaded_class(recorded.get("class")) is kind)


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    own = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else kind.__attrs_attrs__
    given = [field for field in own if field.init and field.name in fields]
    made = kind(**{getattr(field, "alias", field.name): fields[field.name] for field in given})
    # The recorded values have been through the constructor once already.
    for name, item in fields.items():
        object.__setattr__(made, name, item)
    return made


def _scalar(value: Any, kind: Any, *, is_recorded: bool) -> Any:
    if type(value) is kind:
        return value
    if issubclass(kind, (date, time)):
        return kind.fromisoformat(value)
    if issubclass(kind, timedelta):
        return kind(seconds=value)
    if kind is bytes and isinstance(literal := ast.literal_eval(value), bytes):
        return literal
    # JSON has only text for a key or for infinity. Any other number in a string is the work of a fault.
    if issubclass(kind, (Enum, Decimal, UUID, PurePath)) or (is_recorded and kind in (int, float)):
        return kind(int(value) if issubclass(kind, int) else value)
    raise TypeError(kind)
