// Talks to the proxy of the run that started this process.
import { AsyncLocalStorage } from "node:async_hooks";
import http, { request } from "node:http";
import process from "node:process";
import { json } from "node:stream/consumers";

const PROTOCOL = 2;

/**
 * `modelHosts` has the patterns of the hosts whose requests the proxy reads, once this process is a worker.
 * @type {{ url: string | undefined, test: string | undefined, modelHosts: string[] | undefined }}
 */
export const run = { url: process.env.SPENDGATE_URL, test: undefined, modelHosts: undefined };

/**
 * The case that the running code has named.
 * @type {AsyncLocalStorage<string>}
 */
export const current = new AsyncLocalStorage();

/**
 * @typedef {object} Told
 * @property {string} [path]
 * @property {string[]} [read_hosts]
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

/**
 * The header that puts a request in a case.
 * @param {string} name
 */
export const headerOf = (name) => ({ "x-spendgate-case": `UTF-8''${encodeURIComponent(name)}` });

/** Gives this process, and whatever it starts, addresses of their own. It keeps them, since a client may have read them. */
export async function becomeWorker() {
  const shared = run.url;
  if (!shared || run.modelHosts) return;
  const host = shared.split("/")[2];
  const worker = await tell("worker", { protocol: PROTOCOL });
  run.url = `http://${host}${worker.path}`;
  run.modelHosts = worker.read_hosts ?? [];
  for (const [name, value] of Object.entries(process.env)) {
    if (/^https?_proxy$/i.test(name) && value?.endsWith(host)) {
      process.env[name] = `http://${run.url.split("/").pop()}:worker@${host}`;
    } else if (value === shared || value?.startsWith(`${shared}/`)) {
      process.env[name] = run.url + value.slice(shared.length);
    }
  }
  // Node has read the proxy's address as it started. From 24.14 it can be told to read it again.
  if (process.env.HTTPS_PROXY?.endsWith(host)) Reflect.get(http, "setGlobalProxyFromEnv")?.();
}
