"""Lets spendgate fork this process for each of many runs, so that the suite is imported and collected once.

This module reports what the process has done since it started. spendgate decides whether a fork of it is as
good as a fresh process. They speak in lines of JSON, on a socket that is there only if forks are wanted.
"""

from __future__ import annotations

import gc
import json
import os
import random
import signal
import socket
import stat
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import _proxy

RUN_FOLDER = "SPENDGATE_RUN_DIR"
SOCKET = ".fork"
# Where a fork notes its effects, a line for each.
JOURNAL = ".effects"
# The audit events that may have an effect outside the process, besides opening a file to write.
WATCHED = ("os.", "shutil.", "socket.", "sqlite3.", "subprocess.")
MAKES_A_FILE = ("create", "write", "os.link", "os.mkdir", "os.rename", "os.symlink", "sqlite3.connect")
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def connect() -> ForkServer | None:
    path = Path(os.environ.get(RUN_FOLDER, ""), SOCKET)
    if not _proxy.is_running() or not path.exists():
        return None
    with socket.socket(socket.AF_UNIX) as link, suppress(OSError):
        link.connect(str(path))
        # A worker of xdist, or a pytest that a test starts, must not find it.
        path.unlink()
        link.setblocking(True)
        return ForkServer(link.detach())
    return None


class ForkServer:
    def __init__(self, link: int) -> None:
        self.link = open(link, "r+b", buffering=0)  # noqa: SIM115
        self.capture_files = _capture_files()
        self.effects: list[dict[str, Any]] | None = []
        self.journal: int | None = None
        self.is_seeded = False
        self.seed = random.seed
        random.seed = self.note_seed
        _proxy.transcript = []
        sys.addaudithook(self.note_event)

    def note_seed(self, a: Any = None, version: int = 2) -> None:
        self.is_seeded = a is not None
        self.seed(a, version)

    def note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (self.effects is None and self.journal is None) or _proxy.is_telling:
            return
        if event == "open":
            path, _, flags = arguments
            if isinstance(path, int) or not flags & WRITES:
                return
            event, arguments = "create" if flags & os.O_EXCL else "write", (path,)
        elif event == "os.system":
            # A command line is no path, and as one its credentials would not be recognised.
            arguments = ()
        elif not event.startswith(WATCHED):
            return
        # `shutil.rmtree` names each file from the descriptor of its folder.
        is_within = event in ("os.remove", "os.rmdir") and arguments[-1] not in (None, -1)
        folder = Path()
        with suppress(OSError):
            folder = Path(f"/proc/self/fd/{arguments[-1]}").resolve() if is_within else Path.cwd()
        names = [os.fsdecode(it) for it in arguments if isinstance(it, (str, bytes, os.PathLike))]
        for path in [str(folder / name) for name in names] or [""]:
            self.note_effect({"event": event, "path": path, "existed": os.path.lexists(path)})

    def note_effect(self, effect: dict[str, Any]) -> None:
        if self.effects is not None:
            self.effects.append(effect)
        elif self.journal is not None and effect["event"] in MAKES_A_FILE:
            with suppress(OSError):
                os.write(self.journal, json.dumps(effect).encode() + b"\n")

    def serve(self) -> None:
        """Returns in each fork, or in this process if spendgate wants none."""
        effects, self.effects = self.effects, None
        told, _proxy.transcript = _proxy.transcript or [], None
        if random.seed == self.note_seed:
            random.seed = self.seed
        random_state = random.getstate()
        _stop_thread_pools()
        self.send(
            effects=effects,
            told=[event for event, _, _ in told],
            own_files=[self.link.fileno(), *self.capture_files],
            has_timer=any(signal.getitimer(signal.ITIMER_REAL)),
        )
        order = self.link.readline()
        if not order:
            self.link.close()
            return

        # Garbage collection would copy every page, and pytest ends with several rounds of it.
        gc.freeze()
        places = {file: os.lseek(file, 0, os.SEEK_CUR) for file in self.capture_files}
        # When a run is ended, the fork gets its notice, and this process waits for it.
        on_term = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            while fork := os.fork():
                _, status = os.waitpid(fork, 0)
                self.send(ended=status)
                for file, place in places.items():
                    os.ftruncate(file, os.lseek(file, place, os.SEEK_SET))
                order = self.link.readline()
                if not order:
                    os._exit(0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL if on_term is None else on_term)
            # Python seeds each fork anew.
            if self.is_seeded:
                random.setstate(random_state)
            self.begin_run(json.loads(order), told)
        except BaseException:
            # Whatever pytest and the suite do as they end belongs to a run.
            os._exit(1)

    def begin_run(self, order: dict[str, Any], told: list[_proxy.Exchange]) -> None:
        os.setpgid(0, 0)
        if RUN_FOLDER in os.environ:
            os.environ[RUN_FOLDER] = order["folder"]
        for event, fields, answer in told if order["is_new_session"] else []:
            if _proxy.tell(event, **fields) != answer:
                os._exit(1)
        self.journal = os.open(Path(order["folder"], JOURNAL), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.send(began=os.getpid())
        self.link.close()

    def send(self, **message: Any) -> None:
        with open(self.link.fileno(), "w", closefd=False) as link:
            print(json.dumps(message), file=link)


def _capture_files() -> list[int]:
    """The files in which pytest catches output: this process has opened them, and they have no name."""
    files = []
    for file in [int(it.name) for it in Path("/proc/self/fd").iterdir()]:
        with suppress(OSError):
            status = os.fstat(file)
            if stat.S_ISREG(status.st_mode) and not status.st_nlink and not os.get_inheritable(file):
                files.append(file)
    return files


def _stop_thread_pools() -> None:
    """A library such as numpy's OpenBLAS ends its threads at a fork, and starts them when next needed."""
    if threading.active_count() > 1 or len(list(Path("/proc/self/task").iterdir())) == 1:
        return
    with warnings.catch_warnings(), suppress(OSError):
        warnings.simplefilter("ignore")
        if fork := os.fork():
            os.waitpid(fork, 0)
        else:
            os._exit(0)
