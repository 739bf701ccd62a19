// A setup file for vitest, which makes each test a case of the spendgate run that started it.
import { relative } from "node:path";
import * as vitest from "vitest";
import { becomeWorker, current, run, tell } from "./proxy.js";

const { afterAll, aroundEach, beforeAll, beforeEach, expect } = vitest;

/** @typedef {import("vitest").RunnerTask} Task */

/** @param {Task} task */
function nameOf(task) {
  const names = [task.name];
  for (let suite = task.suite; suite; suite = suite.suite) names.unshift(suite.name);
  return [task.file.name, ...names].join(" > ");
}

/**
 * The tests and `describe` blocks in a file or in a block, at any depth.
 * @param {Task} task
 * @returns {Task[]}
 */
function within(task) {
  return "tasks" in task ? task.tasks.flatMap((child) => [child, ...within(child)]) : [];
}

if (run.url) {
  await becomeWorker();
  await import("./label.js");
  const path = relative(".", expect.getState().testPath ?? "");
  // What a file does outside its tests, such as in `beforeAll`, is a case of its own.
  const file = `(fixture ${path})`;
  await tell("start", { case: file, set_up: true });
  run.test = file;
  // No hook runs in a file that cannot be imported or whose tests are all skipped, so it is skipped until one does.
  await tell("end", { case: path, outcome: "skipped" });
  await tell("deselected", { cases: [file] });

  /** The names that have started, or have been reported as skipped. */
  const reported = new Set();
  /** @param {Task} root */
  const reportSkipped = async (root) => {
    for (const task of within(root).filter(({ mode }) => mode === "skip" || mode === "todo")) {
      const name = nameOf(task);
      if (reported.has(name)) continue;
      reported.add(name);
      await tell("end", { case: name, outcome: "skipped" });
    }
  };

  // These hooks get the file as their last argument. Its position depends on the version of vitest.
  beforeAll(async function () {
    await reportSkipped(arguments[arguments.length - 1]);
    // The file runs after all, which takes back both of the skips above.
    await tell("end", { case: path });
    await tell("end", { case: file });
    await tell("start", { case: file });
  });
  afterAll(async function () {
    // A `beforeAll` that fails skips the tests of its block.
    await reportSkipped(arguments[arguments.length - 1]);
    await tell("end", { case: file });
  });

  // Tests that overlap share this process's address. vitest has had this hook since 4.1.
  aroundEach?.((runTest, { task }) => (task.concurrent ? current.run(nameOf(task), runTest) : runTest()));

  beforeEach(async (context) => {
    const { task } = context;
    const name = nameOf(task);
    reported.add(name);
    if ((await tell("start", { case: name, inside: file })).left_out) {
      await tell("end", { case: name, outcome: "skipped" });
      context.skip();
    }
    run.test = name;

    context.onTestFinished(async () => {
      run.test = file;
      const { result } = task;
      // vitest marks a test that skipped itself, and leaves that mark out of its types.
      const isSkipped = result && "pending" in result && result.pending;
      const outcome = result?.state === "fail" ? "failed" : isSkipped ? "skipped" : "passed";
      const message = result?.errors?.[0]?.message;
      const { skip } = await tell("end", { case: name, outcome, message, uses: [file] });
      if (skip && result?.state === "fail") {
        Object.assign(result, { pending: true, errors: undefined, note: "spendgate has no recording of it yet" });
      }
    });
  });
}
