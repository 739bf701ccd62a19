"""Talks to the proxy of the run that started this process."""

from __future__ import annotations

import json
import os
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

PROTOCOL = 3
# Kept here, since a test may clear the environment.
_url = os.environ.get("SPENDGATE_URL", "")


class Exchange(NamedTuple):
    event: str
    fields: dict[str, Any]
    answer: dict[str, Any]


# What has been said, for as long as this process may yet be forked. A fork says it again, to its own run.
transcript: list[Exchange] | None = None
is_telling = False


def is_running() -> bool:
    return bool(_url)


def url() -> str:
    return _url


def tell(event: str, **fields: Any) -> dict[str, Any]:
    global is_telling
    if not _url:
        return {}
    if transcript is None:
        return _post(event, fields)
    is_telling = True
    try:
        transcript.append(Exchange(event, fields, _post(event, fields)))
    finally:
        is_telling = False
    return transcript[-1].answer


def _post(event: str, fields: dict[str, Any]) -> dict[str, Any]:
    address = urlsplit(_url)
    with closing(HTTPConnection(address.netloc, timeout=None)) as connection:
        path = f"{address.path}/spendgate/{event}"
        connection.request("POST", path, json.dumps(fields), {"content-type": "application/json"})
        response = connection.getresponse()
        answer: dict[str, Any] = json.load(response)
    if response.status != 200:
        raise RuntimeError(answer["error"]["message"])
    return answer


def become_worker() -> None:
    """Gives this process, and whatever it starts, addresses of their own."""
    global _url
    if not _url:
        return
    path = tell("worker", protocol=PROTOCOL)["path"]
    shared, _url = _url, f"http://{urlsplit(_url).netloc}{path}"
    for name, value in list(os.environ.items()):
        if name.lower() in ("https_proxy", "http_proxy") and value.endswith(urlsplit(_url).netloc):
            os.environ[name] = f"http://{_url.rpartition('/')[2]}:worker@{urlsplit(_url).netloc}"
        elif value == shared or value.startswith(shared + "/"):
            os.environ[name] = _url + value[len(shared) :]
