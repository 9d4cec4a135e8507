// The rows of a timeline. Only those in sight are drawn, so a run's length does not matter.
import { fill, h } from "../kit/dom.js";
import { duration } from "../kit/format.js";
import { inWords } from "../wording.js";
import { lengthOf } from "./timeline.js";

const ROW_HEIGHT = 28;
const SPARE_ROWS = 12;
const INDENT = 16;

function words(row, typed) {
  const edit = row.kind === "tool" && row.notes.findLast(({ data }) => data?.arguments);
  const data = edit ? { ...row.start.data, ...edit.data } : row.start.data;
  const { title, text, tone } = inWords({ ...row.start, data });
  const end = row.end && row.kind !== "wait" ? inWords(row.end) : { text: typed?.slice(-60) };
  const retries = row.kind === "model" && row.notes.length > 0 && `retried ${row.notes.length}×`;
  return {
    title,
    text: [...new Set([text, retries, end.text?.replace(`${title}: `, "")])]
      .filter(Boolean)
      .join(" → "),
    tone: end.tone === "bad" ? "bad" : tone,
  };
}

export class Waterfall {
  #rows = h("div");
  #scroller;
  #scale = h("span");
  #drawn = new Map();
  #state = null;

  constructor(onChoose) {
    const onkeydown = (event) => {
      const page = Math.floor(this.#scroller.clientHeight / ROW_HEIGHT);
      const by = {
        ArrowDown: 1,
        ArrowUp: -1,
        PageDown: page,
        PageUp: -page,
        End: Infinity,
        Home: -Infinity,
      }[event.key];
      if (by) (event.preventDefault(), this.move(by));
    };
    // Not on click, since a live row may be replaced between pressing and letting go.
    const onmousedown = ({ target }) => {
      const index = target.closest(".row")?.dataset.index;
      if (index) onChoose(this.#state.timeline.rows[index]);
    };
    this.onChoose = onChoose;
    this.#scroller = h(
      ".waterfall",
      {
        role: "listbox",
        "aria-label": "Steps",
        tabindex: 0,
        onkeydown,
        onmousedown,
        onscroll: () => this.#draw(),
      },
      this.#rows,
    );
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    this.elements = [
      h(
        ".axis",
        h("span", "Step"),
        h("span", h("span", "0"), this.#scale),
        h("span.number", "Took"),
      ),
      this.#scroller,
    ];
  }

  // `state` has the `timeline`, the `chosen` row, the `texts` being typed, `now` and the axis's `span`.
  show(state, { keepUp }) {
    const scroller = this.#scroller;
    const atEnd = scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - ROW_HEIGHT;
    this.#state = state;
    this.#rows.style.height = `${state.timeline.rows.length * ROW_HEIGHT}px`;
    if (keepUp && atEnd) scroller.scrollTop = scroller.scrollHeight;
    fill(this.#scale, duration(state.span));
    scroller.setAttribute("aria-activedescendant", `row-${state.chosen.index}`);
    this.#drawn.clear();
    fill(this.#rows);
    this.#draw();
  }

  move(by) {
    const { timeline, chosen } = this.#state;
    this.onChoose(
      timeline.rows[Math.min(timeline.rows.length - 1, Math.max(0, chosen.index + by))],
    );
  }

  reveal({ index }) {
    const [scroller, top] = [this.#scroller, index * ROW_HEIGHT];
    scroller.scrollTop = Math.min(
      top,
      Math.max(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight),
    );
    this.#draw();
  }

  #draw() {
    if (!this.#state) return;
    const { rows } = this.#state.timeline;
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const last = Math.min(
      rows.length,
      first + Math.ceil(this.#scroller.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS,
    );
    for (const [index, element] of this.#drawn) {
      if (index < first || index >= last) (element.remove(), this.#drawn.delete(index));
    }
    for (let index = first; index < last; index++) {
      if (!this.#drawn.has(index))
        this.#drawn.set(index, this.#rows.appendChild(this.#row(rows[index])));
    }
  }

  #row(row) {
    const { timeline, chosen, texts, now, span } = this.#state;
    const { title, text, tone } = words(
      row,
      row.kind === "model" && !row.end ? texts.get(row.call) : undefined,
    );
    const percent = (ms) => `${(100 * ms) / (span || 1)}%`;
    const isInstant = row.kind === "instant" || row.kind === "wait" || row.untimed;
    const bar = {
      left: percent(row.from),
      width: isInstant ? "" : percent((row.to ?? now) - row.from),
    };
    const took = lengthOf(row);
    return h(
      `.row.${tone}.${row.start.inherited ? "inherited" : ""}`,
      {
        id: `row-${row.index}`,
        role: "option",
        "aria-selected": String(row === chosen),
        "aria-posinset": row.index + 1,
        "aria-setsize": timeline.rows.length,
        "data-index": row.index,
        style: { top: `${row.index * ROW_HEIGHT}px` },
      },
      h(
        ".clipped",
        { style: { paddingLeft: `${row.depth * INDENT}px` } },
        h("b", title),
        h("span.muted", text),
      ),
      h(".track", h(`i.${isInstant ? "instant" : row.end ? "" : "open"}`, { style: bar })),
      h(".number", took === null ? row.kind !== "instant" && !row.end && "…" : duration(took)),
    );
  }
}
