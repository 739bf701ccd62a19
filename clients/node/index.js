import { current, headerOf, run, tell } from "./proxy.js";

export { ToolError, wrapTool } from "./tool.js";

/** @type {typeof import("./index.d.ts").withCase} */
export async function withCase(name, work) {
  if (!run.url) return work({});
  await tell("start", { case: name, inside: current.getStore() ?? run.test });
  let result;
  try {
    result = await current.run(name, work, headerOf(name));
  } catch (error) {
    if ((await tell("end", { case: name, outcome: "failed", message: String(error) })).skip) return undefined;
    throw error;
  }
  await tell("end", { case: name, outcome: "passed" });
  return result;
}
