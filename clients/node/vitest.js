// A setup file for vitest, which makes each test a case of the spendgate run that started it.
import { relative } from "node:path";
import { afterAll, beforeEach, expect } from "vitest";
import { becomeWorker, run, tell } from "./proxy.js";

if (run.url) {
  await becomeWorker();
  // What a file does outside its tests, such as in `beforeAll`, is a case of its own.
  const file = `(fixture ${relative(".", expect.getState().testPath ?? "")})`;
  await tell("start", { case: file, set_up: true });
  run.test = file;
  afterAll(async () => void (await tell("end", { case: file })));

  beforeEach(async (context) => {
    const { task } = context;
    const names = [task.name];
    for (let suite = task.suite; suite; suite = suite.suite) names.unshift(suite.name);
    const name = [task.file.name, ...names].join(" > ");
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
