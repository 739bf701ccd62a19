"""Calls a plain tool and an async one. The file `ran` shows which ran, and `got` what their caller got."""

import asyncio
import dataclasses
import inspect
import json
from pathlib import Path

import spendgate
from openai import OpenAI


@dataclasses.dataclass
class Order:
    order_id: str
    cents: int


def note(file, text):
    with Path(file).open("a") as log:
        print(text, file=log)


@spendgate.tool
def refund(order_id: str, reason: str = "damaged") -> dict:
    """Refund an order."""
    note("ran", "refund")
    return {"refunded": order_id}


@spendgate.tool(name="get_order")
async def look_up(order_id: str) -> Order:
    note("ran", "get_order")
    if order_id == "none":
        raise LookupError("no such order")
    return Order(order_id, 4200)


def attempt(call):
    try:
        result = call()
        note(
            "got",
            json.dumps(vars(result) if isinstance(result, Order) else result, separators=(",", ":"))[:60],
        )
    except json.JSONDecodeError:
        note("got", "bad JSON")
    except spendgate.ToolRateLimit as error:
        note("got", f"wait {error.retry_after:g}")
    except TimeoutError:
        note("got", "timeout")
    except ConnectionError:
        note("got", "crash")
    except LookupError as error:
        note("got", f"own: {error}")
    except spendgate.ToolError:
        note("got", "error")


assert str(inspect.signature(refund)) == "(order_id: str, reason: str = 'damaged') -> dict"
assert (refund.__name__, refund.__doc__) == ("refund", "Refund an order.")
assert inspect.iscoroutinefunction(look_up) and not inspect.iscoroutinefunction(refund)
attempt(lambda: refund("A1"))
attempt(lambda: asyncio.run(look_up("A1")))
attempt(lambda: asyncio.run(look_up(order_id="none")))
OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Refund order A1"}])
