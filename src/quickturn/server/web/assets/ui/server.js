// Requests to the server, with the key, and what it last said of itself.

import { refusalOf } from "../client/quickturn.js";
import { newId, stored } from "./stored.js";

const [BUSY_POLL_MS, CALM_POLL_MS, PATIENCE_MS, REPORT_MS] = [1000, 3000, 10_000, 2000];
const tabKey = stored("key", "");
const deviceKey = stored("key", "", { lasting: true });
const keptUser = stored("user", "", { lasting: true });
const watchers = new Set();
const reports = [];
let timer;

/** `status` is "connecting", "offline", "locked", "warming", "draining" or "ok".
 * The rest is `GET /status`. */
export const server = {
  key: tabKey.read() || deviceKey.read(),
  user: keptUser.read() || newId(), // keeps this browser in one arm of an experiment
  status: "connecting",
  languages: [],
  models: [],
  progress: [],
  missed: [],
};

export function useKey(key, { remember = false } = {}) {
  tabKey.write((server.key = key));
  if (remember) deviceKey.write(key);
  else if (deviceKey.read() !== key) deviceKey.clear();
}

function identity() {
  return {
    "X-Quickturn-User": server.user,
    ...(server.key && { Authorization: `Bearer ${server.key}` }),
  };
}

/** The options for `fetch`. A body is sent as JSON. */
export function asking({ body, method = body ? "POST" : "GET", ...init } = {}) {
  const headers = { ...identity(), ...(body && { "Content-Type": "application/json" }) };
  return { method, headers, body: body && JSON.stringify(body), cache: "no-store", ...init };
}

/** Throws a `Refusal` if the server says no, and a `TypeError` if it cannot be reached. */
export async function request(path, options) {
  const response = await fetch(path, asking(options));
  if (!response.ok) throw refusalOf(response.status, await response.text());
  return response;
}

export async function requestJson(path, options) {
  return (await request(path, options)).json();
}

/** Posts a form, with progress, which `fetch` cannot give. Resolves to the reply's text. */
export function upload(path, fields, { signal, headers, onProgress, onText }) {
  const [form, post] = [new FormData(), new XMLHttpRequest()];
  for (const [name, value] of Object.entries(fields)) if (value) form.append(name, value);
  return new Promise((resolve, reject) => {
    let read = 0;
    const pass = () => {
      if (post.status >= 400 || !onText) return;
      try {
        onText(post.responseText.slice(read, (read = post.responseText.length)), post);
      } catch (error) {
        reject(error);
      }
    };
    post.open("POST", path);
    for (const pair of Object.entries({ ...identity(), ...headers }))
      post.setRequestHeader(...pair);
    post.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || Infinity));
    post.onprogress = pass;
    post.onload = () => {
      pass();
      if (post.status < 400) resolve(post.responseText);
      else reject(refusalOf(post.status, post.responseText));
    };
    post.onerror = () => reject(new TypeError("The upload failed."));
    signal.onabort = () => {
      post.abort();
      reject(signal.reason);
    };
    signal.throwIfAborted();
    post.send(form);
  });
}

/** Calls `watcher` now and after each look at the server. */
export function watchServer(watcher) {
  watchers.add(watcher);
  watcher();
}

export async function checkServer() {
  const news = await requestJson("status", { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(
    ({ status }) => ({ status: status === 401 ? "locked" : "offline", progress: [], missed: [] }),
  );
  Object.assign(server, news);
  for (const watcher of watchers) watcher();
  clearTimeout(timer);
  if (server.status === "locked") return;
  const calm = server.status === "ok" && !server.progress.length;
  timer = setTimeout(() => document.hidden || checkServer(), calm ? CALM_POLL_MS : BUSY_POLL_MS);
}

/** A browser hides a socket's 429 or 503 from the page, so the server's load has to explain it. */
export async function whyNoSocket() {
  await checkServer();
  if (server.status !== "ok") return null;
  return server.load.calls >= server.load.call_capacity ? "noRoom" : "noSocket";
}

/** Joins what the page measured to the server's trace. Reports go in batches. */
export function report(measured) {
  if (measured.trace_id && reports.push(measured) === 1) setTimeout(sendReports, REPORT_MS);
}

export function traceOf(traceparent) {
  return traceparent?.split("-")[1];
}

function sendReports() {
  if (!reports.length) return;
  request("traces/reports", { body: reports.splice(0), keepalive: true }).catch(() => {});
}

keptUser.write(server.user);
addEventListener("online", checkServer);
document.addEventListener("visibilitychange", () =>
  document.hidden ? sendReports() : checkServer(),
);
