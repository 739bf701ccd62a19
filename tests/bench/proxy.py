"""`spendgate serve` beside nginx and aimock, each in front of the same upstream."""

import asyncio
import itertools
import re
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from statistics import median

import traffic
import upstream
from bench import HERE, Bench, Row, Server, free_port, require

PATHS = {"spendgate": "/openai/v1/chat/completions", "nginx": "/v1/chat/completions"}
PATHS["aimock"] = PATHS["nginx"]
CONNECTIONS = 16
STREAMS = 1000
# What they have taken at best, with room for noise.
STREAMS_MIB = 75
NGINX = """
daemon off; master_process off; pid nginx.pid; user root;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    keepalive_requests 10000000;
    upstream provider { server UPSTREAM; keepalive 64; keepalive_requests 10000000; }
    server {
        listen 127.0.0.1:PORT backlog=4096;
        location / {
            proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_buffering off; proxy_request_buffering off;
        }
    }
}
"""
first_serials = itertools.count(10_000_000, 10_000_000)


def started(bench: Bench, name: str, provider: str) -> AbstractContextManager[Server]:
    port = free_port()
    if name == "spendgate":
        command = [str(bench.spendgate), "serve", f"--port={port}"]
    elif name == "nginx":
        (bench.folder / "nginx.conf").write_text(
            NGINX.replace("UPSTREAM", provider).replace("PORT", str(port))
        )
        command = ["nginx", "-p", str(bench.folder), "-c", "nginx.conf", "-e", "stderr"]
    else:
        (bench.folder / "fixtures").mkdir(exist_ok=True)
        command = ["node", str(bench.peers / ".bin/llmock"), f"--port={port}", "--log-level=silent"]
        command += ["--proxy-only", f"--provider-openai=http://{provider}"]
    return bench.serving(command, port, OPENAI_BASE_URL=f"http://{provider}/v1")


def load(bench: Bench, name: str, server: Server, body: str, seconds: int) -> int:
    """Returns how many requests were answered."""
    (bench.folder / "body").write_text(body)
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", f"-s{HERE / 'post.lua'}"]
    url = f"http://127.0.0.1:{server.port}{PATHS[name]}"
    output = bench.run([*command, url, "--", "body", str(next(first_serials))]).output
    require("Non-2xx" not in output and "Socket errors" not in output, f"{name} failed requests:\n{output}")
    return int(re.findall(r"(\d+) requests in", output)[0])


def require_metered(server: Server, requests: int) -> None:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{server.port}/metrics"
    ) as reply:
        metrics = reply.read().decode()
    reported = sum(map(float, re.findall(r'spendgate_requests_total.*"reported".* (.+)', metrics)))
    require(
        reported >= requests and "spendgate_cost_usd_total" in metrics, f"not all was metered:\n{metrics}"
    )


def cpu(bench: Bench) -> Iterator[Row]:
    bodies = {
        "1 KB request and reply": traffic.small_request(),
        "200 KB of 60 messages, the last one new": traffic.long_request(all_new=False),
        "200 KB of 60 messages, all new": traffic.long_request(all_new=True),
        "500 stream events": traffic.stream_request(),
        "500 stream events, usage chunk hidden": traffic.stream_request(asks_for_usage=False),
    }
    for work, body in bodies.items():
        with bench.upstream() as provider, ExitStack() as stack:
            servers = {name: stack.enter_context(started(bench, name, provider)) for name in PATHS}
            micros: dict[str, list[float]] = {name: [] for name in servers}
            answered = dict.fromkeys(servers, 0)
            for _, (name, server) in itertools.product(range(1 + bench.rounds), servers.items()):
                before = server.cpu()
                requests = load(bench, name, server, body, seconds=2)
                micros[name].append(1e6 * (server.cpu() - before) / max(requests, 1))
                answered[name] += requests
            require_metered(servers["spendgate"], answered["spendgate"])
        ours, nginx, aimock = (median(each[1:]) for each in micros.values())
        beside = f"nginx {nginx:,.0f} µs, aimock {aimock:,.0f} µs"
        ratio = ours / nginx
        yield Row(f"CPU: {work}", f"{ours:,.0f} µs", beside, f"{ratio:.1f} × nginx", "2.5 ×", ratio <= 2.5)


async def post(name: str, server: Server, body: str) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(f"POST {PATHS[name]} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n".encode())
    writer.write(f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    reply = await reader.read()
    writer.close()
    return reply


async def whole_streams(name: str, server: Server) -> int:
    body = traffic.stream_request(slow=True)
    posts = (post(name, server, body.replace(traffic.SERIAL, str(serial))) for serial in range(STREAMS))
    replies = await asyncio.wait_for(asyncio.gather(*posts, return_exceptions=True), 120)
    return sum(isinstance(it, bytes) and it.count(b"data: ") == upstream.SLOW_EVENTS for it in replies)


def slow_streams(bench: Bench) -> Iterator[Row]:
    whole, memory = {}, {}
    for name in PATHS:
        with bench.upstream() as provider, started(bench, name, provider) as server:
            whole[name] = asyncio.run(whole_streams(name, server))
            memory[name] = server.peak_memory()
            if name == "spendgate":
                require_metered(server, whole[name])
    yield Row(
        f"{STREAMS:,} slow streams at once",
        f"{memory['spendgate']:.0f} MiB",
        f"nginx {memory['nginx']:.0f} MiB, aimock {memory['aimock']:.0f} MiB",
        f"{whole['spendgate']:,} complete",
        f"all, in {STREAMS_MIB} MiB",
        whole["spendgate"] == STREAMS and memory["spendgate"] <= STREAMS_MIB,
    )


def start(bench: Bench) -> Iterator[Row]:
    millis: dict[str, list[float]] = {name: [] for name in PATHS}
    body = traffic.small_request()
    with bench.upstream() as provider:
        for _, name in itertools.product(range(3 * bench.rounds), PATHS):
            with started(bench, name, provider) as server:
                reply = asyncio.run(post(name, server, body))
                millis[name].append(1000 * (time.perf_counter() - server.started))
                require(b"prompt_tokens" in reply, f"{name} answered {reply!r}")
    ours, nginx, aimock = map(median, millis.values())
    beside = f"nginx {nginx:.0f} ms, aimock {aimock:.0f} ms"
    result = f"{ours / aimock:.2f} × aimock"
    yield Row("Start to first answer", f"{ours:.0f} ms", beside, result, "0.2 ×", ours <= aimock / 5)


def million(bench: Bench) -> Iterator[Row]:
    peaks, answered = [], 0
    with bench.upstream() as provider, started(bench, "spendgate", provider) as server:
        for milestone in (100_000, 1_000_000):
            while answered < milestone:
                answered += load(bench, "spendgate", server, traffic.small_request(), seconds=1)
            peaks.append(server.peak_memory())
        require_metered(server, answered)
    early, late = peaks
    beside = f"{early:.1f} MiB after 100,000"
    yield Row(
        "A million requests", f"{late:.1f} MiB", beside, f"{late / early:.2f} ×", "1.1 ×", late <= 1.1 * early
    )
