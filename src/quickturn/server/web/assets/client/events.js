import { backoff } from "./backoff.js";

/** The server answered, and said no. Any other failure may be the network's, and may pass. */
export class Refusal extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** The error that a failed reply stands for, in any of the server's three dialects. */
export function refusalOf(status, body) {
  try {
    const { error, message } = JSON.parse(body);
    return new Refusal(error?.message ?? error ?? message ?? `HTTP ${status}`, status);
  } catch {
    const proxyLostUs = status >= 502 && status <= 504;
    return proxyLostUs ? new TypeError(`HTTP ${status}`) : new Refusal(`HTTP ${status}`, status);
  }
}

/** Returns a function that takes server-sent text, cut anywhere, and returns the finished events. */
export function eventParser() {
  let [line, afterReturn, id, event, data] = ["", false, "", "", []];
  return (text) => {
    if (!text) return [];
    const lines = text.slice(Number(afterReturn && text[0] === "\n")).split(/\r\n|\r|\n/);
    afterReturn = text.endsWith("\r");
    lines[0] = line + lines[0];
    line = lines.pop();
    const events = [];
    for (const whole of lines) {
      const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(whole);
      if (field === "id") id = value;
      if (field === "event") event = value;
      if (field === "data") data.push(value);
      if (whole) continue;
      if (data.length) events.push({ id, event: event || "message", data: data.join("\n") });
      [event, data] = ["", []];
    }
    return events;
  };
}

/**
 * Yields the `{event, data}` of a server-sent stream of JSON, up to the one that `isLast` accepts.
 * The other options are those of `fetch`, so it can post a body and send a key.
 *
 * A broken connection is made again for as long as `signal` allows, and goes on after the last
 * event's id. A stream without ids starts again, after an event named `reset`.
 * A server that has no room is asked again after its `Retry-After`.
 * `onDrop()` is called at each break, and `onResponse(response)` at each connection.
 */
export async function* streamEvents(url, { isLast, onDrop, onResponse, ...init }) {
  let [lastId, repeats, tries] = ["", false, 0];
  for (;;) {
    let [reader, waitS] = [null, 0];
    try {
      const headers = { ...init.headers, ...(lastId && { "Last-Event-ID": lastId }) };
      const response = await fetch(url, { ...init, headers });
      if ((waitS = Number(response.headers.get("Retry-After")))) throw new TypeError("Busy.");
      if (!response.ok) throw refusalOf(response.status, await response.text());
      if (response.status === 204) return;
      onResponse?.(response);
      if (repeats) yield { event: "reset", data: {} };
      reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      const parse = eventParser();
      for (let chunk; !(chunk = await reader.read()).done;) {
        for (const { id, event, data } of parse(chunk.value)) {
          if (data === "[DONE]") return;
          const next = { event, data: JSON.parse(data) };
          if (next.data.error && !isLast?.(next)) throw refusalOf(0, data);
          [lastId, repeats, tries] = [id, !id, 0];
          yield next;
          if (!isLast?.(next)) continue;
          // Read to the end, so that the connection is kept and the server sees no cancellation.
          while (!(await reader.read().catch(() => ({ done: true }))).done);
          return;
        }
      }
    } catch (error) {
      if (!(error instanceof TypeError)) throw error;
    } finally {
      reader?.cancel().catch(() => {});
    }
    onDrop?.();
    await backoff(tries++, init.signal, waitS);
  }
}
