"""Makes each test a case of the spendgate run that started pytest."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import _fork, _proxy
from ._case import current, running

# The plain form of a wrapper needs pluggy 1.1, and this plugin loads in every project that has the wheel.
Wrapper = Generator[None, Any, None]

# It is here from the start of pytest until the suite is collected.
_fork_servers: list[_fork.ForkServer] = []


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    if server := _fork.connect():
        _fork_servers.append(server)
    # A conftest may build its clients as it is imported.
    _proxy.become_worker()


def pytest_configure(config: pytest.Config) -> None:
    if _proxy.is_running():
        config.pluginmanager.register(Cases(), "spendgate-cases")


class Cases:
    def __init__(self) -> None:
        self.outcome = {"outcome": "passed"}
        # The case of each shared fixture, by the name under which tests ask for it.
        self.fixtures: dict[str, str] = {}
        self.tearing_down: dict[object, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A folder, module or class that was not collected still has tests, whose names are unknown."""
        if not report.passed:
            name = report.nodeid or "."
            _proxy.tell(
                "end", kind="group", case=name, outcome=report.outcome, message="it cannot be collected"
            )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> Wrapper:
        result = yield
        if result.excinfo is None and result.get_result() and collection_path.name != "__pycache__":
            _proxy.tell("end", kind="group", case=id_of(collection_path, config), outcome="skipped")

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        _proxy.tell("deselected", cases=[name_of(item) for item in items])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # This is the last moment at which all runs are alike.
        if _fork_servers:
            _fork_servers.pop().serve()
        left_out = set(_proxy.tell("collected", cases=[name_of(item) for item in items])["left_out"])
        if left_out:
            config.hook.pytest_deselected(items=[item for item in items if name_of(item) in left_out])
            items[:] = [item for item in items if name_of(item) not in left_out]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        _proxy.tell("start", case=name_of(item))
        running.append(name_of(item))
        result = yield
        running.pop()
        if result.excinfo is None:
            _proxy.tell("end", case=name_of(item), uses=self.used_by(item), **self.outcome)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapper:
        report = (yield).get_result()
        if report.when == "setup":
            # A plugin may run a test again, and then its last try counts.
            self.outcome = {"outcome": "passed"}
        if report.failed and _proxy.tell("status", case=name_of(item), uses=self.used_by(item))["skip"]:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 0, "spendgate has no recording of this test yet")
        if report.failed:
            message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            self.outcome = {"outcome": "failed", "message": message}
        elif report.skipped and not hasattr(report, "wasxfail") and self.outcome["outcome"] == "passed":
            self.outcome = {"outcome": "skipped"}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Wrapper:
        """A shared fixture does not belong to whichever test happens to need it first, or last."""
        if fixturedef.scope == "function":
            self.fixtures.pop(fixturedef.argname, None)
            yield
            return
        place = f"{fixturedef.baseid}::" if fixturedef.baseid not in ("", ".") else ""
        name = f"{place}{fixturedef.argname}"
        case = _proxy.tell("start", kind="fixture", case=name, inside=current(), set_up=True)["case"]
        self.fixtures[fixturedef.argname] = case
        running.append(case)
        yield
        running.pop()
        _proxy.tell("end", kind="fixture", case=name)

        def begin_teardown() -> None:
            self.tearing_down[fixturedef] = name
            _proxy.tell("start", kind="fixture", case=name, inside=current())

        fixturedef.addfinalizer(begin_teardown)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if fixturedef in self.tearing_down:
            _proxy.tell("end", kind="fixture", case=self.tearing_down.pop(fixturedef))

    def used_by(self, item: pytest.Item) -> list[str]:
        return [self.fixtures[it] for it in getattr(item, "fixturenames", ()) if it in self.fixtures]


def id_of(path: Path, config: pytest.Config) -> str:
    """The id that pytest would give a path: from the root folder, or else from the argument that holds it."""
    arguments = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    for folder in [config.rootpath, *arguments]:
        if folder in path.parents:
            return path.relative_to(folder).as_posix()
    return path.as_posix()


def name_of(item: pytest.Item) -> str:
    """The test's id, without the group that xdist appends to it."""
    name, at, group = item.nodeid.rpartition("@")
    return name if at and "]" not in group and item.get_closest_marker("xdist_group") else item.nodeid
