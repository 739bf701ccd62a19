// Each tool's result must come back as it went, whether the tool runs or is replayed.
import assert from "node:assert";
import { Buffer } from "node:buffer";
import OpenAI from "openai";
import { wrapTool } from "spendgate";

const placed = new Date(1e12);
const results = [placed, [{ placed, cents: 42n }], new Map([["A1", new Set([placed])]]), { file: Buffer.from([255]) }];

for (const [number, result] of results.entries()) {
  assert.deepStrictEqual(wrapTool("give", () => result)(number), result);
  assert.deepStrictEqual(await wrapTool("fetch", async () => result)(number), result);
}
await new OpenAI().chat.completions.create({ model: "gpt-4o", messages: [{ role: "user", content: "Hello" }] });
