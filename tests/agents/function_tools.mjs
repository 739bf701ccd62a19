// Calls a plain tool and an async one. The file `ran` shows which of them ran, and `got` what their caller got.
import assert from "node:assert";
import { appendFileSync } from "node:fs";
import OpenAI from "openai";
import { ToolError, wrapTool } from "spendgate";

const note = (file, text) => appendFileSync(file, `${text}\n`);

const refund = wrapTool(function refund({ order_id }) {
  note("ran", "refund");
  return { refunded: order_id };
});

const lookUp = wrapTool("get_order", async ({ order_id }) => {
  note("ran", "get_order");
  if (order_id === "none") throw new RangeError("no such order");
  return { order_id, cents: 4200 };
});

function describe(error) {
  if (error.name === "RangeError") return `own: ${error.message}`;
  if (error instanceof SyntaxError) return "bad JSON";
  assert(error instanceof ToolError);
  return error.kind === "rate-limit" ? `wait ${error.retryAfter}` : error.kind;
}

const show = (result) => JSON.stringify(result).slice(0, 60);

assert.deepEqual([refund.name, refund.length], ["refund", 1]);
try {
  note("got", show(refund({ order_id: "A1" })));
} catch (error) {
  note("got", describe(error));
}
for (const order_id of ["A1", "none"]) note("got", await lookUp({ order_id }).then(show, describe));
await new OpenAI().chat.completions.create({ model: "gpt-4o", messages: [{ role: "user", content: "Refund order A1" }] });
