// What the shell gives a page. All that it starts ends when the visitor leaves the page.
import { follow, get, post, search } from "./kit/api.js";
import { fill, h } from "./kit/dom.js";
import { empty } from "./kit/widgets.js";

const SHORTEST_PAUSE_MS = 100;
const POLL_MS = 2000;

// What is replaced between pressing and letting go is never clicked.
let released = null;
addEventListener("pointerdown", () => {
  released = new Promise((done) => {
    for (const end of ["pointerup", "pointercancel", "contextmenu"])
      addEventListener(end, () => setTimeout(done, 50), { once: true });
  });
});

// The second half of a double click is for what the first half pressed, not for what replaced it.
let pressed = null;
addEventListener(
  "click",
  (event) => {
    const control = event.target.closest("button, a");
    if (event.detail < 2) pressed = control;
    else if (control && control !== pressed) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

export class View {
  #life = new AbortController();
  #place;

  constructor(place, query, info) {
    this.#place = place;
    this.root = h(".view");
    this.path = place.split("/").slice(1).filter(Boolean);
    this.query = Object.fromEntries(new URLSearchParams(query));
    this.info = info;
    this.signal = this.#life.signal;
    this.keys = {};
  }

  get = (path, params) => get(path, params, this.signal);
  post = (path, body) => post(path, body).finally(() => dispatchEvent(new Event("ampere-acted")));
  follow = (params, onEvent, onText, signal = this.signal) =>
    follow(
      { after: this.info.position, ...params },
      onEvent,
      onText,
      AbortSignal.any([this.signal, signal]),
    );

  close() {
    this.#life.abort();
  }

  // Await this before drawing what no click has asked for.
  untilReleased = () => released;

  // Keep these in the address, so that it can be shared and reloaded.
  remember(changes) {
    this.query = { ...this.query, ...changes };
    if (!this.signal.aborted)
      history.replaceState(null, "", `#/${this.#place}${search(this.query)}`);
  }

  // For what no event announces, such as a process that has died.
  poll(look, ms = POLL_MS) {
    const timer = setInterval(() => document.hidden || look(), ms);
    this.signal.addEventListener("abort", () => clearInterval(timer));
  }

  // Fill `element` with what `load` returns: now, and after events of these types.
  // Returns a function that takes changes to the query, and loads again.
  keepFresh(element, types, load, until = this.signal) {
    const signal = AbortSignal.any([this.signal, until]);
    let running = null;
    let stale = false;
    let isLoaded = false;
    // What a person is reading stays while the server is away. The shell says that it is.
    const failed = (error) => (error.isOffline && isLoaded ? undefined : trouble(error));
    const reload = async () => {
      while (stale && !signal.aborted) {
        stale = false;
        const began = performance.now();
        const content = await load().catch(failed);
        isLoaded = true;
        await this.untilReleased();
        if (content !== undefined) fill(element, content);
        // However busy the log, a page takes a small share of the server's time.
        const pause = Math.max(SHORTEST_PAUSE_MS, 4 * (performance.now() - began));
        await new Promise((resume) => setTimeout(resume, pause));
      }
      running = null;
    };
    const refresh = (changes) => {
      if (changes) this.remember(changes);
      stale = true;
      running ??= reload();
    };
    this.follow({ type: types }, () => refresh(), null, signal);
    addEventListener("ampere-online", () => refresh(), { signal });
    queueMicrotask(refresh); // by when `load` can use what this returns
    return refresh;
  }
}

export function trouble(error) {
  // No alert, since the shell has one.
  if (error.isOffline) return empty(error.message, "This will load when the server is back.");
  const advice =
    error.status < 500
      ? "Check the address, and that the server has the right log."
      : "Reload the page to try again.";
  const box = empty(
    error.message.replace(/^./, (first) => first.toUpperCase()),
    advice,
  );
  box.role = "alert";
  return box;
}
