// A setup file for vitest, which makes each test a case of the spendgate run that started it.
import { beforeEach } from "vitest";
import { becomeWorker, run, tell } from "./proxy.js";

if (run.url) {
  await becomeWorker();
  beforeEach(async (context) => {
    const { task } = context;
    const names = [task.name];
    for (let suite = task.suite; suite; suite = suite.suite) names.unshift(suite.name);
    const name = [task.file.name, ...names].join(" > ");
    if ((await tell("start", { case: name })).left_out) {
      await tell("end", { case: name, outcome: "skipped" });
      context.skip();
    }
    run.test = name;

    context.onTestFinished(async () => {
      run.test = undefined;
      const { result } = task;
      const outcome = result?.state === "fail" ? "failed" : result?.pending ? "skipped" : "passed";
      const { skip } = await tell("end", { case: name, outcome, message: result?.errors?.[0]?.message });
      if (skip && result?.state === "fail") {
        Object.assign(result, { pending: true, errors: undefined, note: "spendgate has no recording of it yet" });
      }
    });
  });
}
