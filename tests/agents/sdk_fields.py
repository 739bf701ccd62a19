"""Prints, as lines of JSON, one small request for each field that the official SDKs' types allow.

A line is `[path of the endpoint, body]`. A body holds one field, and the `type` of each object around it.
"""

import collections.abc
import enum
import json
import types
import typing

import pydantic
import typing_extensions
from anthropic.types import message_create_params as messages
from anthropic.types.beta import message_create_params as beta_messages
from google.genai import types as gemini
from openai.types import embedding_create_params as embeddings
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

WRAPPERS = {typing.Annotated, typing.Required, typing.NotRequired, typing_extensions.Required}
LISTS = {list, collections.abc.Iterable, collections.abc.Sequence}


def fields_of(kind):
    if typing_extensions.is_typeddict(kind):
        return typing_extensions.get_type_hints(kind)
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return None


def samples(kind, above=()):
    """Values of a type that between them have each of its fields."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in WRAPPERS:
        yield from samples(arguments[0], above)
    elif origin in (typing.Union, types.UnionType):
        for member in arguments:
            yield from samples(member, above)
    elif origin in LISTS or getattr(origin, "__name__", "") == "SequenceNotStr":
        yield from ([item] for item in samples(arguments[0], above))
    elif origin in (typing.Literal, typing_extensions.Literal):
        yield arguments[-1]
    elif isinstance(kind, typing_extensions.TypeAliasType):
        if kind not in above:
            yield from samples(kind.__value__, (*above, kind))
    elif (fields := fields_of(kind)) is not None:
        if kind not in above:
            yield from objects(fields, (*above, kind))
    elif isinstance(kind, type) and issubclass(kind, enum.Enum):
        yield list(kind)[-1].value
    elif dict in (kind, origin):
        yield {"key": "value"}
    elif kind is not type(None):
        yield {bool: True, int: 7, float: 0.5}.get(kind, "text")


def objects(fields, above):
    tag = {"type": next(samples(fields["type"], above))} if "type" in fields else {}
    for name, kind in fields.items():
        yield from ({**tag, name: value} for value in samples(kind, above))


def gemini_bodies():
    """The SDK spreads one config over the body and its `generationConfig`, and keeps two fields to itself."""
    beside = {
        "systemInstruction": gemini.Content,
        "tools": list[gemini.Tool],
        "contents": list[gemini.Content],
    }
    config = fields_of(gemini.GenerateContentConfig)
    for name in (
        "toolConfig",
        "safetySettings",
        "labels",
        "cachedContent",
        "serviceTier",
        "modelArmorConfig",
    ):
        beside[name] = config[name]
    own = {"httpOptions", "shouldReturnHttpResponse", "automaticFunctionCalling"}
    inside = {name: kind for name, kind in config.items() if name not in own and name not in beside}
    yield from objects(beside, ())
    yield from ({"generationConfig": value} for value in objects(inside, ()))


BODIES = [
    ("/v1/chat/completions", samples(chat.CompletionCreateParamsStreaming)),
    ("/v1/responses", samples(responses.ResponseCreateParamsStreaming)),
    ("/v1/embeddings", samples(embeddings.EmbeddingCreateParams)),
    ("/v1/messages", samples(messages.MessageCreateParamsStreaming)),
    ("/v1/messages", samples(beta_messages.MessageCreateParamsStreaming)),
    ("/v1beta/models/gemini:generateContent", gemini_bodies()),
]
for endpoint, bodies in BODIES:
    for line in dict.fromkeys(json.dumps([endpoint, body]) for body in bodies):
        print(line)
