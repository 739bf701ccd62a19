// Talks to the proxy of the run that started this process.
import { AsyncLocalStorage } from "node:async_hooks";
import { request } from "node:http";
import process from "node:process";
import { json } from "node:stream/consumers";

/** @type {{ url: string | undefined, test: string | undefined }} */
export const run = { url: process.env.SPENDGATE_URL, test: undefined };

/**
 * The case that the running code has named.
 * @type {AsyncLocalStorage<string>}
 */
export const current = new AsyncLocalStorage();

/**
 * @typedef {object} Told
 * @property {string} [path]
 * @property {boolean} [skip]
 * @property {boolean} [left_out]
 * @property {number} [call]
 * @property {string | null} [value]
 * @property {string} [json]
 * @property {string | null} [class]
 * @property {import("./values.js").Shape | null} [types]
 * @property {"error" | "timeout" | "crash" | "rate-limit"} [raise]
 * @property {string} [message]
 * @property {number} [retry_after]
 */

/**
 * It does not use `fetch`, which tests often replace.
 * @param {string} event
 * @param {object} fields
 * @returns {Promise<Told>}
 */
export async function tell(event, fields = {}) {
  /** @type {import("node:http").IncomingMessage} */
  const response = await new Promise((resolve, reject) => {
    const options = { method: "POST", agent: false, headers: { "content-type": "application/json" } };
    request(`${run.url}/spendgate/${event}`, options, resolve).on("error", reject).end(JSON.stringify(fields));
  });
  const answer = /** @type {{ error?: { message: string }, path?: string }} */ (await json(response));
  if (answer.error) throw new Error(answer.error.message);
  return answer;
}

/** Gives this process, and whatever it starts, addresses of their own. */
export async function becomeWorker() {
  const shared = run.url;
  if (!shared) return;
  const host = shared.split("/")[2];
  run.url = `http://${host}${(await tell("worker")).path}`;
  for (const [name, value] of Object.entries(process.env)) {
    if (/^https?_proxy$/i.test(name) && value?.endsWith(host)) {
      process.env[name] = `http://${run.url.split("/").pop()}:worker@${host}`;
    } else if (value === shared || value?.startsWith(`${shared}/`)) {
      process.env[name] = run.url + value.slice(shared.length);
    }
  }
}
