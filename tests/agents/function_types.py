"""Each tool's result must come back as it went, whether the tool runs or is replayed."""

import dataclasses
import datetime
import decimal
import enum
import uuid
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import pydantic
import spendgate
from openai import OpenAI


class State(str, enum.Enum):
    PAID = "paid"


@dataclasses.dataclass(frozen=True)
class Line:
    price: decimal.Decimal
    state: State


@dataclasses.dataclass
class Order:
    lines: list[Line]
    placed: datetime.datetime
    cents: int = 1

    def __post_init__(self):
        self.cents *= 100


class Customer(pydantic.BaseModel):
    name: str = pydantic.Field(alias="fullName")
    site: pydantic.HttpUrl


class Pair(NamedTuple):
    id: uuid.UUID
    wait: datetime.timedelta


class Page(TypedDict):
    orders: Sequence[Order]


def hidden_class():
    @dataclasses.dataclass
    class Note:
        day: datetime.date

    return Note


Note = hidden_class()
ORDER = Order([Line(decimal.Decimal("4.20"), State.PAID)], datetime.datetime(2026, 1, 2, 3, 4))
ANN = Customer(fullName="Ann", site="https://ann.test/")
RESULTS = [
    (list[Order], [ORDER, ORDER]),
    (dict[int, Customer | None], {7: ANN, 8: None}),
    ("Page", {"orders": (ORDER,)}),
    (list[Note], [Note(datetime.date(2026, 1, 2))]),
    (Order | dict, {"error": "none"}),
    (State, State.PAID),
    (None, [Pair(uuid.UUID(int=5), datetime.timedelta(hours=1)), {1, 2}, b"\xff", ANN, float("inf"), "1"]),
]

for number, (annotation, result) in enumerate(RESULTS):

    def give(result=result):
        return result

    if annotation is not None:
        give.__annotations__["return"] = annotation
    got = spendgate.tool(give, name=f"give{number}")()
    assert repr(got) == repr(result), got
OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])
