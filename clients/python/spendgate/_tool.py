"""Lets spendgate see, replay and fault a tool that is an ordinary function."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from . import _proxy, _types, _values
from ._case import current

F = TypeVar("F", bound=Callable[..., Any])


class ToolError(Exception):
    """Raised in a tool's place: an injected fault, or an error that was recorded."""


class ToolTimeout(ToolError, TimeoutError):
    """The tool may have had its effect."""


class ToolCrash(ToolError, ConnectionError):
    """The tool may have had its effect."""


class ToolRateLimit(ToolError):
    """The tool did not run. `retry_after` is the wait that it asks for, in seconds."""

    retry_after: float = 0.0


_ERRORS = {"timeout": ToolTimeout, "crash": ToolCrash, "rate-limit": ToolRateLimit}


@overload
def tool(function: F, /, *, name: str | None = None) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Makes a function a tool of the run. Put it below a framework's own decorator.

    `name` is what the model calls it, if that is not the function's name. Outside a run, the function is
    unchanged.
    """
    if function is None:
        return lambda function: tool(function, name=name)
    if not _proxy.is_running():
        return function
    signature = inspect.signature(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        # Arguments that do not fit raise here, as they would before the function ran.
        arguments = _values.arguments(signature.bind(*args, **kwargs))
        return _proxy.tell("tool", name=name or function.__name__, arguments=arguments, case=current())

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        told = begin(args, kwargs)
        if "call" not in told:
            return _obey(told, function)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            if instead := _end(told, _values.raised(error)):
                return _obey(instead, function)
            raise
        instead = _end(told, _values.returned(result))
        return _obey(instead, function) if instead else result

    @functools.wraps(function)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        told = await asyncio.to_thread(begin, args, kwargs)
        if "call" not in told:
            return _obey(told, function)
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            if instead := await asyncio.to_thread(_end, told, _values.raised(error)):
                return _obey(instead, function)
            raise
        instead = await asyncio.to_thread(_end, told, _values.returned(result))
        return _obey(instead, function) if instead else result

    return cast(F, run_async if inspect.iscoroutinefunction(function) else run)


def _end(told: dict[str, Any], returned: dict[str, Any] | None) -> dict[str, Any]:
    return _proxy.tell("tool-end", call=told["call"], returned=returned)


def _obey(told: dict[str, Any], function: Callable[..., Any]) -> Any:
    if "json" in told:
        recorded = {"class": told.get("class"), **(told.get("types") or {})}
        return _types.rebuilt(json.loads(told["json"]), _types.declared(function, "return"), recorded)
    if "raise" not in told:
        return told["value"]
    injected = _ERRORS.get(told["raise"], ToolError)
    error = _values.error(told["message"], told.get("class")) or injected(told["message"])
    if isinstance(error, ToolRateLimit):
        error.retry_after = told.get("retry_after", 0.0)
    raise error
