"""Seeds a corpus for each fuzz target. Usage: seed.py CORPORA [FOLDER...]

It reads the project's own files, and those of each folder: transcripts, captures, recordings,
and JSON lines that each hold an exchange's `request` and `response`.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OWN = [
    "budgets",
    "chaos-profiles",
    "examples/suite/budgets",
    "tests/stored",
    "docs",
    "crates/spendgate-core/data",
]
MAX_BYTES = 16_000
MCP: list[dict[str, object]] = [
    {"id": 1, "method": "tools/call", "params": {"name": "get_order", "arguments": {"id": "A1"}, "task": {}}},
    {
        "id": 1,
        "result": {"content": [{"type": "text", "text": "paid"}], "structuredContent": {}, "isError": False},
    },
    {"id": "a", "result": {"tools": [{"name": "get_order", "inputSchema": {}, "outputSchema": {}}]}},
    {"id": 2, "result": {"task": {"taskId": "t1", "status": "working"}}},
    {"id": 3, "error": {"code": -32601, "message": "no such method"}},
    {"method": "notifications/cancelled", "params": {"requestId": 1}},
]
MESSAGES = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])
SPANS: list[dict[str, str]] = [
    {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": "9", "gen_ai.input.messages": MESSAGES},
    {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": "9",
        "llm.input_messages.0.message.content": "Hi",
    },
    {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": '{"input": 9, "total": 9}',
    },
    {
        "langsmith.span.kind": "llm",
        "gen_ai.usage.input_token_details": "{'cache_read': 4}",
        "error.type": "429",
    },
    {
        "ai.operationId": "ai.doStream",
        "ai.usage.inputTokens": "9",
        "ai.response.toolCalls": '[{"toolName": "a"}]',
    },
]
RESULT = {"type": "result", "usage": {"output_tokens": 9}, "modelUsage": {"claude": {"inputTokens": 9}}}
ASKED = {"model": "gpt-4o", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
ANSWERED = {"usage": {"input_tokens": 9, "output_tokens": 9}, "content": [{"type": "text", "text": "Hi"}]}
UPLOAD = (
    '--cut\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
    '--cut\r\nContent-Disposition: form-data; name="file"\r\n\r\n{}\n\r\n--cut--\r\n'
)
# Each is a path, a request and its reply.
CARRIED: list[tuple[str, object, object]] = [
    (
        "/v1/messages/batches",
        {"requests": [{"custom_id": "a", "params": ASKED}]},
        {"custom_id": "a", "result": {"type": "succeeded", "message": ANSWERED}},
    ),
    (
        "/v1/files",
        UPLOAD.format(json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": ASKED})),
        {"custom_id": "a", "response": {"status_code": 200, "body": ANSWERED}},
    ),
    (
        "/v1beta/models/gemini-2.5-flash:batchGenerateContent",
        {"batch": {"inputConfig": {"requests": {"requests": [{"request": {"contents": []}}]}}}},
        {"response": {"inlinedResponses": {"inlinedResponses": [{"response": {"usageMetadata": {}}}]}}},
    ),
    (
        "/v1/responses",
        {"type": "response.create", "stream_id": "a", "model": "gpt-5", "input": "Hi"},
        {"type": "error", "status": 429, "error": {"headers": {"retry-after": 1}}},
    ),
    (
        "/oauth/token?api_key=abcdefgh12345678&q=a%20b",
        "grant_type=refresh_token&client_secret=abcdefgh12345678",
        {"access_token": "abcdefgh12345678", "refresh_token": "12345678abcdefgh"},
    ),
]


def span(number: int, attributes: dict[str, str]) -> str:
    typed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    ids = {"traceId": "a", "spanId": f"{number}", "parentSpanId": f"{number + 1}", "traceState": "ot=th:8"}
    return json.dumps({**ids, "startTimeUnixNano": "1", "endTimeUnixNano": "2", "attributes": typed})


def of_line(line: str) -> Iterator[tuple[str, str]]:
    try:
        row = json.loads(line)
        request, reply = row["request"], row["response"]["body"]
        yield "exchange", "\0".join([request["path"], request["body"], reply])
        yield "text", request["body"]
        yield "imported", json.dumps({"sent": request["body"], "got": reply})
    except (ValueError, KeyError, TypeError):
        yield "text", line


def of_file(path: Path) -> Iterator[tuple[str, str]]:
    text = path.read_text(errors="replace")
    start = text if len(text) <= MAX_BYTES else text[: text.rfind("\n", 0, MAX_BYTES) + 1]
    if path.suffix == ".md":
        yield from (("stored", it) for it in re.findall(r"```toml\n(.*?)```", text, re.DOTALL))
    else:
        yield from (("stored", start), ("imported", start))
    if path.suffix == ".jsonl":
        yield from (seed for line in text.splitlines() for seed in of_line(line))


def main(corpora: Path, folders: list[Path]) -> None:
    files = (
        path for folder in folders for path in folder.rglob("*") if path.is_file() and path.suffix != ".png"
    )
    lines = [json.dumps({"jsonrpc": "2.0", **message}) for message in MCP]
    seeds = [("mcp", form.format(line)) for line in lines for form in ("{}", "id: 1\r\ndata: {}\n\n")]
    seeds += [("imported", f"{span(0, inner)},{span(1, outer)}") for inner in SPANS for outer in SPANS]
    seeds.append(("imported", json.dumps(RESULT)))
    seeds += [
        ("carried", "\0".join(part if isinstance(part, str) else json.dumps(part) for part in parts))
        for parts in CARRIED
    ]
    for target, text in [*seeds, *(seed for path in files for seed in of_file(path))]:
        data = text.encode(errors="replace")
        if len(data) <= MAX_BYTES:
            (corpora / target).mkdir(parents=True, exist_ok=True)
            (corpora / target / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [*(ROOT / it for it in OWN), *map(Path, sys.argv[2:])])
