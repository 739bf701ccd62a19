"""Names the cases of a spendgate run, and attaches its tools. Outside a run, all of this does nothing.

PYTEST_DONT_REWRITE: `spendgate.pth` may import this package before pytest starts, which pytest would warn of.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from . import _case, _proxy, _vcr
from ._tool import ToolCrash, ToolError, ToolRateLimit, ToolTimeout, tool

__all__ = ["ToolCrash", "ToolError", "ToolRateLimit", "ToolTimeout", "case", "headers", "tool"]

_vcr.step_aside()


@contextmanager
def case(name: str) -> Iterator[dict[str, str]]:
    """Counts the model calls of a block as the case `name`.

    Where several cases are in flight at once, each request must also carry the headers that this yields.
    A replay refuses the calls of a case that has no recording yet. That ends the block, and raises nothing.
    """
    _proxy.tell("start", case=name, inside=_case.current())
    token = _case.named.set(name)
    try:
        yield headers()
    except Exception as error:
        if not _proxy.tell("end", case=name, outcome="failed", message=repr(error)).get("skip"):
            raise
    else:
        _proxy.tell("end", case=name, outcome="passed")
    finally:
        _case.named.reset(token)


def headers() -> dict[str, str]:
    """The headers that put a request in the current case, which is the running test unless you named one."""
    name = _case.current()
    if name is None or not _proxy.is_running():
        return {}
    return {"x-spendgate-case": "UTF-8''" + quote(name, safe="", errors="replace")}
