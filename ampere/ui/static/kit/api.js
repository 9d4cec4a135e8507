// The JSON API. Addresses are relative, so the app works wherever it is mounted.

// A stream ends after this long and resumes at once, so that it never holds a server open.
const STREAM_SECONDS = 5;

export function search(params = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) =>
    [value].flat().map((v) => [name, v]),
  );
  const query = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return query.size ? `?${query}` : "";
}

// A number that a double cannot hold, such as a long id, keeps its digits when it is shown.
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source } = {}) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && source
      ? JSON.rawJSON(source)
      : value,
  );
}

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  dispatchEvent(new Event("ampere-offline"));
  const message = "The server does not answer. Is it still running?";
  throw Object.assign(new Error(message), { isOffline: true });
}

async function request(url, options) {
  const response = await fetch(url, options).catch(unreachable);
  const body = await response.text().catch(unreachable);
  if (response.ok) return parse(body);
  const isJson = response.headers.get("content-type") === "application/json";
  const { error, detail, fields } = isJson ? JSON.parse(body) : { error: body };
  throw Object.assign(new Error(error ?? detail), { status: response.status, fields });
}

export const get = (path, params, signal) => request(`api/${path}${search(params)}`, { signal });

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
}

// Call `onEvent` with each event after `params.after`, and `onText` with each reply so far.
export function follow(params, onEvent, onText, signal) {
  let after = params.after;
  let source;
  function connect() {
    source?.close();
    // A browser allows a host six connections, so a hidden tab gives its own up.
    if (document.hidden || signal.aborted) return;
    const query = { clip: true, ...params, after, text: Boolean(onText), seconds: STREAM_SECONDS };
    const opened = (source = new EventSource(`api/stream${search(query)}`));
    opened.onmessage = ({ data }) => {
      const event = parse(data);
      after = event.position;
      onEvent(event);
    };
    opened.addEventListener("text", ({ data }) => onText(JSON.parse(data)));
    opened.onerror = () => opened.readyState === EventSource.CLOSED && setTimeout(connect, 1000);
  }
  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", connect);
  connect();
}
