"""The whole sweep of the pytest example, with the plugin that belongs to the binary."""

import ctypes
import json
import os
import shutil
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import traffic
from bench import Bench, Row, require

TOOLS = ["get_order", "refund"]
PR_SET_CHILD_SUBREAPER = 36


def embeddings(request: dict[str, Any]) -> str:
    vectors = [[zlib.crc32(f"{at}{text}".encode()) / 2**32 for at in range(8)] for text in request["input"]]
    data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
    tokens = sum(map(len, request["input"])) // 4
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return traffic.compact({"object": "list", "model": request["model"], "data": data, "usage": usage})


def completion(request: dict[str, Any]) -> str:
    """The clerk looks an order up and refunds it. Any other question gets a sentence."""
    task, turn = request["messages"][1]["content"], len(request["messages"]) // 2 - 1
    message: dict[str, object] = {"role": "assistant", "content": f"On {task[:20]}: yes."}
    finish = "stop"
    if "tools" in request and turn < len(TOOLS):
        function = {"name": TOOLS[turn], "arguments": traffic.compact({"order_id": task.split()[1]})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    sent, got = len(json.dumps(request)) // 4, len(json.dumps(message)) // 4
    return traffic.compact(
        {
            **traffic.HEAD,
            "model": request["model"],
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got},
        }
    )


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = (embeddings if self.path.endswith("/embeddings") else completion)(request).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def provider() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def install_plugin(source: Path, folder: Path) -> None:
    """Lays the plugin out as its wheel does."""
    shutil.copytree(source / "spendgate", folder / "spendgate")
    about = folder / "spendgate-0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: spendgate\nVersion: 0\n")
    (about / "entry_points.txt").write_text("[pytest11]\nspendgate = spendgate.pytest_plugin\n")


def recorded(bench: Bench) -> tuple[Path, dict[str, str]]:
    """A copy of the example with its tests recorded, and the variables to run it with."""
    project, packages = bench.folder / "suite", bench.folder / "packages"
    shutil.copytree(bench.source / "examples/suite", project)
    install_plugin(bench.source / "clients/python", packages)
    variables = {"PYTHONPATH": str(packages)}
    with provider() as address:
        refresh = [str(bench.spendgate), "baseline", "refresh", "tests", "--live"]
        bench.run(refresh, project, OPENAI_BASE_URL=address, **variables)
    return project, variables


def cpu_of_orphans() -> float:
    """The seconds of the processes that outlived their parents, which no other figure includes."""
    seconds = 0.0
    with suppress(ChildProcessError):
        while (ended := os.wait3(os.WNOHANG))[0]:
            seconds += ended[2].ru_utime + ended[2].ru_stime
    return seconds


def pytest_example(bench: Bench) -> Iterator[Row]:
    project, variables = recorded(bench)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    sweep = [str(bench.spendgate), "chaos", "tests", "--sweep", "--report=sweep.json"]
    cost = bench.run(sweep, project, **variables)
    cpu = cost.cpu + cpu_of_orphans()
    runs = len(json.loads((project / "sweep.json").read_text())["runs"])
    require(runs > 100, "the sweep did not start")
    ours = f"{runs} runs, {cpu:.0f} s CPU with pytest's"
    result = f"{cost.wall:.0f} s, {cpu / runs:.2f} s CPU a run"
    yield Row("A sweep of the pytest example", ours, "", result, "", True)
