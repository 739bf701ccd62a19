"""What `gate` and sweeps add to an agent's own time, and how that grows."""

import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from bench import HERE, Bench, Cost, Row, require

EXAMPLES = HERE.parent.parent / "examples"


def agent(calls: int, shape: str) -> list[str]:
    return [sys.executable, "-BS", str(HERE / "agent.py"), str(calls), shape]


def recorded(bench: Bench, provider: str, command: list[str], scenarios: int) -> Path:
    project = bench.folder / "-".join([*command[-2:], str(scenarios)])
    (project / "budgets").mkdir(parents=True)
    for number in range(scenarios):
        scenario = f"command = {json.dumps(command)}\n[limits]\nrequests = 20000\n"
        (project / f"budgets/s{number}.toml").write_text(scenario)
    refresh = [str(bench.spendgate), "baseline", "refresh", "--live", "--max-cost=1000"]
    bench.run(refresh, project, OPENAI_BASE_URL=provider)
    return project


def gated_and_alone(bench: Bench, command: list[str], scenarios: int = 1, times: int = 1) -> list[Cost]:
    with bench.upstream() as address:
        provider = f"http://{address}/v1"
        gated = partial(bench.run, [bench.spendgate, "gate"], recorded(bench, provider, command, scenarios))
        return bench.interleaved(gated, partial(bench.run, command, OPENAI_BASE_URL=provider), times=times)


def gate(bench: Bench) -> Iterator[Row]:
    gated, alone = gated_and_alone(bench, agent(20, "together"), times=3)
    added = gated.wall - alone.wall
    yield Row(
        "`gate` on an unchanged 20-call scenario",
        f"{1000 * gated.wall:.0f} ms",
        f"the agent alone {1000 * alone.wall:.0f} ms",
        f"+{1000 * added:.0f} ms (+{1000 * (gated.cpu - alone.cpu):.0f} ms CPU)",
        "",
        True,
    )


def growth(bench: Bench) -> Iterator[Row]:
    def cost(calls: int, shape: str, scenarios: int) -> tuple[float, float, int]:
        gated, alone = gated_and_alone(bench, agent(calls, shape), scenarios)
        return gated.cpu - scenarios * alone.cpu, gated.memory, scenarios * int(alone.output)

    sizes = {
        "300 calls in one conversation, from 30": [(30, "together", 1), (300, "together", 1)],
        "900 separate calls, from 90": [(90, "apart", 1), (900, "apart", 1)],
        "50 scenarios, from 5": [(20, "together", 5), (20, "together", 50)],
    }
    for work, (small, large) in sizes.items():
        yield growth_row(f"`gate`: {work}", cost(*small), cost(*large))


def unchanged_and_edited(bench: Bench, calls: int, shape: str) -> tuple[Cost, Cost, int]:
    """A gate's cost without the agent's CPU, before and after an edit of the prompt, and the bytes stored."""
    with bench.upstream() as address:
        provider, command = f"http://{address}/v1", agent(calls, shape)
        project = recorded(bench, provider, command, 1)
        with (project / "budgets/s0.toml").open("a") as scenario:
            scenario.write('[checks]\nchanged-prompt = "warn"\n')
        gated = partial(bench.run, [bench.spendgate, "gate"], project)
        by_itself = partial(bench.run, command, OPENAI_BASE_URL=provider)
        unchanged, edited, alone = bench.interleaved(gated, partial(gated, EDIT=" Be brief."), by_itself)
    require("estimated" in edited.output and "estimated" not in unchanged.output, "the edit did not arrive")
    unchanged.cpu -= alone.cpu
    edited.cpu -= alone.cpu
    return unchanged, edited, sum(it.stat().st_size for it in (project / "budgets/baselines").rglob("*"))


def template(bench: Bench) -> Iterator[Row]:
    for where, shape in {"the system prompt": "apart", "the user's message": "template"}.items():
        (_, few, _), (unchanged, many, _) = (unchanged_and_edited(bench, n, shape) for n in (1000, 10_000))
        yield Row(
            f"10,000 first turns after an edit of their template, in {where}",
            f"{many.cpu:.2f} s CPU, {many.memory:.0f} MiB",
            f"1,000 take {few.cpu:.2f} s, and 10,000 unchanged {unchanged.cpu:.2f} s",
            f"{many.cpu / few.cpu:.1f} × and {many.cpu / unchanged.cpu:.1f} ×",
            "12 × and 3 ×",
            many.cpu <= min(12 * few.cpu, 3 * unchanged.cpu),
        )


def suite(bench: Bench) -> Iterator[Row]:
    (*few, small), (*many, large) = (unchanged_and_edited(bench, n, "cases") for n in (200, 2000))
    for how, before, after in zip(["unchanged", "with an edited prompt"], few, many, strict=True):
        work = f"`gate`: 2,000 cases, from 200, {how}"
        yield growth_row(work, (before.cpu, before.memory, 200), (after.cpu, after.memory, 2000))
    ours, beside = (f"{size / 1000:,.0f} KB" for size in (large, small))
    yield Row("Their baseline", ours, beside, f"{large / small:.1f} ×", "10 ×", large <= 10.5 * small)


def large_suite(bench: Bench) -> Iterator[Row]:
    with bench.upstream() as address:
        provider, command = f"http://{address}/v1", agent(5000, "cases")
        project = recorded(bench, provider, command, 1)
        git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.test"]
        for step in (["init"], ["add", "."], ["commit", "--message=Record"]):
            bench.run([*git, *step], project)
        reports = [f"--report=cost.{extension}" for extension in ("json", "md", "xml", "html", "prom")]
        plain, with_reports, alone = bench.interleaved(
            partial(bench.run, [bench.spendgate, "gate"], project),
            partial(bench.run, [bench.spendgate, "gate", "--against=HEAD", *reports], project),
            partial(bench.run, command, OPENAI_BASE_URL=provider),
        )
    (run,) = json.loads((project / "cost.json").read_text())["runs"]
    require(len(run["cases"]) == 5000, "the gate did not judge every case")
    for how, cost, most in [("", plain, 150), (", with `--against` and five reports", with_reports, 300)]:
        ours = f"{cost.cpu - alone.cpu:.1f} s CPU without the agent's"
        yield Row(
            f"`gate` on 5,000 cases{how}",
            ours,
            "",
            f"{cost.memory:.0f} MiB",
            f"{most} MiB",
            cost.memory <= most,
        )


def growth_row(work: str, small: tuple[float, float, int], large: tuple[float, float, int]) -> Row:
    """Each size is CPU seconds, peak MiB and input bytes."""
    cpu, memory, size = (after / before for before, after in zip(small, large, strict=True))
    ours, beside = (f"{1000 * seconds:,.0f} ms CPU, {peak:.0f} MiB" for seconds, peak, _ in (large, small))
    result = f"CPU {cpu:.1f} ×, memory {memory:.1f} ×"
    return Row(work, ours, beside, result, f"{size:.0f} ×, as the bytes", max(cpu, memory) <= size)


def sweep_in_process(bench: Bench) -> Iterator[Row]:
    program = bench.build / "examples/sweep-speed"
    one, every = bench.interleaved(partial(bench.run, [program, "one-core"]), partial(bench.run, [program]))
    runs = sum(map(int, every.output.split()))
    require(one.output == every.output, "the two sweeps made different runs")
    rate = runs / every.wall
    yield Row(
        "In-process sweeps of a 5-call agent",
        f"{runs:,} runs in {every.wall:.2f} s",
        f"On one core, {runs / one.wall:,.0f} a second",
        f"{rate:,.0f} runs a second",
        "",
        True,
    )


def layers(bench: Bench) -> Iterator[Row]:
    rounds = [bench.run([bench.build / "examples/layer-speed"]).output for _ in range(bench.rounds)]
    taken = [dict(line.split("\t") for line in output.splitlines()) for output in rounds]
    (_, bare), *others = ((name, median(float(it[name]) for it in taken)) for name in taken[0])
    for name, micros in others:
        yield Row(
            name, f"{micros:.1f} µs a call", f"Bare, {bare:.1f} µs", f"+{micros - bare:.1f} µs", "", True
        )


def sweep_python(bench: Bench) -> Iterator[Row]:
    shutil.copytree(EXAMPLES, bench.folder / "examples")
    (bench.folder / "budgets").mkdir()
    shutil.copy(EXAMPLES.parent / "budgets/refund-openai.toml", bench.folder / "budgets")
    bench.run([bench.spendgate, "baseline", "refresh"])
    cost = bench.run([bench.spendgate, "chaos", "refund-openai", "--sweep", "--report=sweep.json"])
    runs = len(json.loads((bench.folder / "sweep.json").read_text())["runs"])
    require(runs > 1, "the sweep did not start")
    ours = f"{runs} runs, {cost.cpu:.0f} s CPU with the agent's"
    yield Row("A sweep of the Python example", ours, "", f"{cost.wall:.0f} s", "180 s", cost.wall < 180)
