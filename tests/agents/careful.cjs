// A streaming agent on the official SDK's default retries, which checks each reply before it uses it.

const { writeFileSync } = require("node:fs");
const process = require("node:process");
const OpenAI = require("openai");

async function main() {
  const client = new OpenAI();
  const messages = [
    { role: "system", content: "You refund orders. Look an order up before you refund it. ".repeat(20) },
    { role: "user", content: "Refund order A1" },
  ];
  for (let turn = 0, badCalls = 0; turn < 6 && badCalls < 3; turn++) {
    const patience = { timeout: 60_000, signal: globalThis.AbortSignal.timeout(90_000) };
    const stream = client.chat.completions.stream({ model: "gpt-4o", messages }, patience);
    const completion = await stream.finalChatCompletion();
    const { finish_reason: finish, message } = completion.choices[0];
    if (finish === "stop" && message.content) return;
    if (finish !== "tool_calls") throw new Error(`no usable reply (${finish})`);
    messages.push({ role: "assistant", tool_calls: message.tool_calls });
    for (const call of message.tool_calls) {
      const isValid = ["get_order", "refund"].includes(call.function.name) && call.function.arguments.endsWith("}");
      if (isValid && call.function.name === "refund") writeFileSync(`${process.env.SPENDGATE_RUN_DIR}/refunded`, "");
      if (!isValid) badCalls++;
      messages.push({ role: "tool", tool_call_id: call.id, content: isValid ? "done" : "error: bad call" });
    }
  }
  throw new Error("no answer");
}

main();
