"""A research agent with a web search that needs a key. It needs no package, and knows nothing of spendgate.

Usage: python3 agent.py "Why are there two tides a day?"

The search service is made up. The recording in budgets/ is scripted: a mock model and a mock service gave it.
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any, TypeVar

MODEL_URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
MODEL_KEY = os.environ["OPENAI_API_KEY"]
SEARCH_URL = "https://api.search.test/v1/search"
SEARCH_KEY = os.environ["SEARCH_API_KEY"]

SYSTEM_PROMPT = "Answer from what you find on the web, in two sentences, and name your sources."
SEARCH = {
    "name": "search",
    "description": "Searches the web.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}
MAX_TURNS = 6
MAX_TRIES = 3
MAX_RESULT_CHARACTERS = 4000

T = TypeVar("T")


class Unavailable(Exception):
    pass


def post(url: str, key: str, body: object, read: Callable[[Any], T]) -> T:
    """Tries again after an error that may pass, and after a reply that `read` cannot use."""
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    for attempt in range(1, MAX_TRIES + 1):
        wait = 0.25 * 2**attempt
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return read(json.load(response))
        except urllib.error.HTTPError as error:
            why = f"status {error.code}"
            if (error.code < 500 and error.code != 429) or b"insufficient_quota" in error.read():
                break
            wait = max(wait, float(error.headers.get("retry-after", 0)))
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
            why = repr(error)
        if attempt < MAX_TRIES:
            time.sleep(wait)
    raise Unavailable(f"{url} failed with {why}")


def read_reply(document: Any) -> Any:
    choice = document["choices"][0]
    reply = choice["message"]
    if choice["finish_reason"] not in ("stop", "tool_calls"):
        raise ValueError("the reply was cut short")
    if not (reply.get("content") or reply.get("tool_calls")):
        raise ValueError("the reply is empty")
    for call in reply.get("tool_calls") or []:
        if call["function"]["name"] != "search" or "query" not in json.loads(call["function"]["arguments"]):
            raise ValueError("the reply has a call that cannot be run")
    return reply


def read_hits(document: Any) -> str:
    return "\n".join(f"{hit['url']}: {hit['snippet']}" for hit in document["results"])[:MAX_RESULT_CHARACTERS]


def research(question: str) -> str:
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}]
    body = {"model": "gpt-4o", "messages": messages, "tools": [{"type": "function", "function": SEARCH}]}
    for _ in range(MAX_TURNS):
        reply = post(MODEL_URL, MODEL_KEY, body, read_reply)
        if not reply.get("tool_calls"):
            return str(reply["content"])
        messages.append(reply)
        for call in reply["tool_calls"]:
            query = json.loads(call["function"]["arguments"])["query"]
            hits = post(SEARCH_URL, SEARCH_KEY, {"query": query, "max_results": 3}, read_hits)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": hits})
    raise Unavailable(f"no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    try:
        print(research(sys.argv[1]))
    except Unavailable as error:
        sys.exit(str(error))
