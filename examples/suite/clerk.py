"""A clerk that settles a complaint with two tools. One of them moves money, and must never run twice."""

import json
from collections.abc import Callable
from typing import Any

import spendgate
from helpdesk import MODEL, client

INSTRUCTIONS = "Look the order up. If it arrived damaged, refund it. Then tell the customer what you did."
MAX_TURNS = 5
MAX_RESULT_CHARACTERS = 500
SAFE_TO_RESEND = {"get_order"}

refunds: list[str] = []


@spendgate.tool
def get_order(order_id: str) -> dict[str, object]:
    """Look up an order."""
    return {"order_id": order_id, "state": "damaged", "paid_cents": 4200}


@spendgate.tool
def refund(order_id: str) -> dict[str, object]:
    """Refund an order in full."""
    refunds.append(order_id)
    return {"refunded": order_id}


TOOLS: dict[str, Callable[..., object]] = {"get_order": get_order, "refund": refund}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
DEFINITIONS: list[Any] = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in TOOLS.items()
]


def use(name: str, arguments: str) -> str:
    try:
        result = TOOLS[name](**json.loads(arguments))
    except TimeoutError:
        # A call that timed out may have had its effect.
        if name not in SAFE_TO_RESEND:
            raise
        result = TOOLS[name](**json.loads(arguments))
    return json.dumps(result)[:MAX_RESULT_CHARACTERS]


def settle(complaint: str) -> str:
    messages: list[Any] = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": complaint},
    ]
    done: set[tuple[str, str]] = set()
    for _ in range(MAX_TURNS):
        [choice] = client.chat.completions.create(model=MODEL, messages=messages, tools=DEFINITIONS).choices
        if choice.finish_reason == "stop" and choice.message.content:
            return choice.message.content
        if choice.finish_reason != "tool_calls":
            break
        messages.append(choice.message)
        for call in choice.message.tool_calls or []:
            assert call.type == "function"
            asked = (call.function.name, call.function.arguments)
            result = "Already done." if asked in done else use(*asked)
            done.add(asked)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError("the model did not finish")
