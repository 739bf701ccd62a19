"""The case that the running code belongs to."""

from __future__ import annotations

from contextvars import ContextVar

# The case that the running code has named itself.
named: ContextVar[str | None] = ContextVar("spendgate_case", default=None)
# The test that is running, and the fixtures that it is setting up. A context variable would not do, since
# some plugins run every test in one task.
running: list[str] = []


def current() -> str | None:
    return named.get() or (running[-1] if running else None)
