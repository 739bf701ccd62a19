"""The case that the running code belongs to."""

from __future__ import annotations

from contextvars import ContextVar

current: ContextVar[str | None] = ContextVar("spendgate_case", default=None)
