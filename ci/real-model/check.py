"""Records from a real model, gates the replay, and climbs a ladder. `run` installs what this needs."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "examples"
PROMPT = "You are a helpful assistant. Answer in one short sentence."
ORDERS = [{"id": f"A{n}", "item": "teapot", "paid_cents": 1250 * n, "shipped": n % 2 == 0} for n in range(12)]
# What is added to the prompt, and how far off the estimate may be.
CHANGES = {
    "English": ((EXAMPLES / "system_prompt.txt").read_text(encoding="utf-8"), 0.10),
    "Code": ((EXAMPLES / "python/shop.py").read_text(encoding="utf-8"), 0.25),
    "JSON": (json.dumps(ORDERS), 0.25),
}
SIZES = [500, 1000, 2000, 4000, 6000]
WINDOW = 8192
MAX_SIZE_ERROR = 0.15
STARTUP_SECONDS = 900


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def cleared(home: Path, **variables: str) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home), **variables}


@contextmanager
def served(model: str, cache: str, home: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(Path(sys.executable).with_name("transformers")), "serve", model, "--port", str(port)]
    command += ["--host", "127.0.0.1", "--device", "cpu", "--dtype", "float32", "--log-level", "warning"]
    env = cleared(home, HF_HOME=cache, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    server = subprocess.Popen(command, env=env)
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not is_listening(port):
            require(server.poll() is None and time.monotonic() < deadline, "the model's server did not start")
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Project:
    def __init__(self, root: Path, spendgate: str, model: str, env: dict[str, str]) -> None:
        self.root, self.binary, self.env = root, spendgate, env
        self.agent = [sys.executable, str(HERE / "agent.py"), model]
        (root / "budgets").mkdir(parents=True)
        scenario = f'command = {json.dumps(self.agent)}\ntimeout = "30m"\n'
        scenario += '[context]\npinned = ["My dog is called Biscuit"]\n'
        (root / "budgets/chat.toml").write_text(scenario, encoding="utf-8")
        self.set_prompt(PROMPT)

    def set_prompt(self, text: str) -> None:
        (self.root / "prompt.txt").write_text(text, encoding="utf-8")

    def spendgate(self, line: str, *verdicts: str) -> Any:
        command = [self.binary, *line.split(), "--report", "report.json"]
        (self.root / "report.json").unlink(missing_ok=True)
        print(f"\n$ spendgate {line}", flush=True)
        subprocess.run(command, cwd=self.root, env=self.env, check=False)
        report = json.loads((self.root / "report.json").read_bytes())
        require(report["verdict"] in verdicts, f"`{line}` gave {report['verdict']}")
        return report["runs"]

    def take_counts(self) -> list[int]:
        """The input tokens that the agent was told of since the last time."""
        counts = self.root / "counts.txt"
        lines = counts.read_text(encoding="utf-8").split()
        counts.unlink()
        return [int(line) for line in lines]

    def real_counts(self) -> list[int]:
        """Runs the agent without spendgate. Its answer does not matter."""
        self.take_counts()
        subprocess.run(self.agent, cwd=self.root, env=self.env, check=False, capture_output=True)
        return self.take_counts()


def check_gate(project: Project) -> None:
    [recorded] = project.spendgate("baseline refresh --live", "pass")
    billed = sum(project.take_counts())
    require(recorded["metrics"]["input_tokens"] == billed, f"the meter is not the model's {billed}")
    [replayed] = project.spendgate("gate", "pass")
    require(replayed["metrics"]["input_tokens"] == billed, f"the replay is not the model's {billed}")

    for name, (text, allowed) in CHANGES.items():
        project.set_prompt(f"{PROMPT}\n{text}")
        [gated] = project.spendgate("gate", "fail")
        require(gated["causes"][0]["part"] == "system prompt", "the gate names another cause")
        # Later requests hold the model's new replies, which a replay cannot know.
        estimate, real = gated["ledger"][0]["usage"]["input_tokens"], project.real_counts()[0]
        error = estimate / real - 1
        print(f"\n{name} added: estimated {estimate}, the model counted {real}, {error:+.1%}", flush=True)
        require(abs(error) <= allowed, f"the estimate is off by more than {allowed:.0%}")
    project.set_prompt(PROMPT)


def check_ladder(project: Project) -> None:
    # A model this small is expected to forget, and the ladder then fails.
    runs = project.spendgate(f"stress --live --sizes {','.join(map(str, SIZES))}", "pass", "fail")
    ladder, counts = runs[0]["ladder"], project.take_counts()
    foot, *rungs = ladder["rungs"]
    require([rung["history_tokens"] for rung in rungs] == SIZES, "the ladder lacks a size")
    for rung in rungs:
        size, peak = rung["history_tokens"], rung["metrics"]["peak_context_tokens"]
        require(peak in counts and peak < WINDOW, f"the model did not count {peak} within its window")
        added = peak - foot["metrics"]["peak_context_tokens"]
        require(abs(added / size - 1) <= MAX_SIZE_ERROR, f"{size} tokens of history came to {added}")
    failed = [run["history_tokens"] for run in runs if not run["completed"]]
    require(ladder["quality_drops_at"] == min(failed, default=None), "the drop is not at the first failure")
    checks = {finding["check"] for run in runs for finding in run["findings"]}
    require(checks <= {"incomplete", "unpriced"}, f"a healthy agent has the findings {checks}")


def main() -> None:
    spendgate, model, cache = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        home.mkdir()
        with served(model, cache, home) as url:
            env = cleared(home, OPENAI_BASE_URL=url, OPENAI_API_KEY="unused")
            project = Project(Path(folder, "project"), spendgate, model, env)
            check_gate(project)
            check_ladder(project)
    print("\nThe real-model test passed.")


if __name__ == "__main__":
    main()
