"""Starts programs in a cleared environment, and measures them."""

import os
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

Command = Sequence[str | Path]


@dataclass
class Row:
    work: str
    ours: str
    beside: str
    result: str
    target: str
    met: bool

    def __str__(self) -> str:
        result = self.result if self.met else f"**missed**: {self.result}"
        cells = [self.work, self.ours, self.beside, result, self.target, f"{os.getloadavg()[0]:.1f}"]
        return f"| {' | '.join(cells)} |"


@dataclass
class Cost:
    """Seconds and peak MiB of a command, with its children."""

    wall: float
    cpu: float
    memory: float
    output: str


@dataclass
class Server:
    pid: int
    port: int
    started: float

    def cpu(self) -> float:
        """Seconds in all its threads, user and system. This clock id is `clock_getcpuclockid`'s on Linux."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def peak_memory(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024


@dataclass
class Bench:
    """`build` holds the binary, and `source` is the checkout that it was built from."""

    build: Path
    source: Path
    peers: Path
    folder: Path
    rounds: int

    @property
    def spendgate(self) -> Path:
        return self.build / "spendgate"

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        home = self.folder / "home"
        home.mkdir(exist_ok=True)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return {"PATH": path, "HOME": str(home), "DO_NOT_TRACK": "1", "OPENAI_API_KEY": "dummy", **variables}

    def run(self, command: Command, folder: Path | None = None, **variables: str) -> Cost:
        # A child of this process would inherit its peak memory, and a child of `time` does not.
        peak = self.folder / "peak"
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(
            ["time", "--format=%M", f"--output={peak}", *command],
            cwd=folder or self.folder,
            env=self.environment(variables),
            capture_output=True,
            text=True,
        )
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode != 0:
            raise SystemExit(
                f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
            )
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Cost(wall, cpu, int(peak.read_text()) / 1024, done.stdout)

    def interleaved(self, *runs: Callable[[], Cost], times: int = 1) -> list[Cost]:
        """The median cost of each, after one run that warms the file cache."""
        taken = [[run() for run in runs] for _ in range(1 + times * self.rounds)][1:]
        return [
            Cost(
                statistics.median(cost.wall for cost in costs),
                statistics.median(cost.cpu for cost in costs),
                statistics.median(cost.memory for cost in costs),
                costs[-1].output,
            )
            for costs in zip(*taken, strict=True)
        ]

    @contextmanager
    def serving(self, command: Command, port: int, **variables: str) -> Iterator[Server]:
        """Yields once the port takes connections."""
        environment, started = self.environment(variables), time.perf_counter()
        log = self.folder / f"{port}.log"
        with (
            log.open("w") as output,
            subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=output, stderr=output
            ) as process,
        ):
            try:
                while not is_open(port):
                    if process.poll() is not None or time.perf_counter() - started > 60:
                        raise SystemExit(f"{command} did not start:\n{log.read_text()}")
                    time.sleep(0.0005)
                yield Server(process.pid, port, started)
            finally:
                process.kill()

    @contextmanager
    def upstream(self) -> Iterator[str]:
        port = free_port()
        with self.serving([sys.executable, "-B", HERE / "upstream.py", str(port)], port):
            yield f"127.0.0.1:{port}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(holds: bool, what: str) -> None:
    """A figure for work that was not done is worthless."""
    if not holds:
        raise SystemExit(f"the benchmark is void: {what}")
