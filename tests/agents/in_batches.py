"""Labels tickets in one batch, through each provider's official SDK."""

import json
import os
import secrets
import sys
from pathlib import Path

RULES = Path("rules.txt").read_text()
THINGS = os.environ.get("THINGS", "lamp kettle chair").split()
RUN = secrets.token_urlsafe(6) if os.environ.get("RANDOM_KEYS") else "t"
TICKETS = {f"{RUN}{n}": f"Ticket: my {thing} has not come" for n, thing in enumerate(THINGS)}


def label(key, reply):
    return f"{TICKETS[key]} -> {reply}"


def by_openai():
    from openai import OpenAI

    def line(key, ticket):
        messages = [{"role": "system", "content": RULES}, {"role": "user", "content": ticket}]
        body = {"model": "gpt-4o", "max_tokens": int(os.environ.get("MOST", "50")), "messages": messages}
        return json.dumps({"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body})

    client = OpenAI()
    lines = "\n".join(line(key, ticket) for key, ticket in TICKETS.items())
    file = client.files.create(file=("tickets.jsonl", lines.encode()), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    yield
    output = client.batches.retrieve(batch.id).output_file_id
    for _ in range(2):
        results = [json.loads(result) for result in client.files.content(output).text.splitlines()]
    for result in results:
        yield label(result["custom_id"], result["response"]["body"]["choices"][0]["message"]["content"])


def by_anthropic():
    from anthropic import Anthropic

    def request(key, ticket):
        messages = [{"role": "user", "content": ticket}]
        params = {"model": "claude-sonnet-4-5", "max_tokens": 50, "system": RULES, "messages": messages}
        return {"custom_id": key, "params": params}

    batches = Anthropic().messages.batches
    batch = batches.create(requests=[request(key, ticket) for key, ticket in TICKETS.items()])
    yield
    for result in batches.results(batch.id):
        yield label(result.custom_id, result.result.message.content[0].text)


def by_gemini():
    from google import genai

    client = genai.Client()
    requests = [{"contents": ticket, "config": {"system_instruction": RULES}} for ticket in TICKETS.values()]
    batch = client.batches.create(model="gemini-2.5-flash", src=requests)
    yield
    yield from (result.response.text for result in client.batches.get(name=batch.name).dest.inlined_responses)


steps = {"openai": by_openai, "anthropic": by_anthropic, "gemini": by_gemini}[sys.argv[1]]()
next(steps)
if not os.environ.get("ONLY_SUBMIT"):
    Path("labels.txt").write_text("\n".join(sorted(steps)))
