// Asks one question at OpenAI's own address with a bare fetch, and writes the answer to a file.
const assert = require("node:assert");
const fs = require("node:fs");
const process = require("node:process");

assert(process.env.HTTPS_PROXY.startsWith("http://127.0.0.1:"));
const messages = [{ role: "user", content: fs.readFileSync("prompt.txt", "utf8") }];
const body = JSON.stringify({ model: "gpt-4o", messages });

globalThis.fetch("https://api.openai.com/v1/chat/completions", { method: "POST", body }).then(async (response) => {
  const reply = await response.json();
  fs.writeFileSync("answer.txt", response.ok ? reply.choices[0].message.content : reply.error.message);
  assert(response.ok);
});
