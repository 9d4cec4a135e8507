// A list that grows at one end, pages back to its beginning, and stays still under its reader.
import { h } from "./dom.js";
import { form } from "./forms.js";

const KEPT = 600;
const NEAR_THE_END = 40;

export class Feed {
  #rows = h("div");
  #before = null;
  #loaded = false;
  #older = form(() => this.#loadOlder(), h(".actions.older", h("button.small", "Older")));

  // `load(before)` gives `items`, newest first, and the `before` of the next page if there is one.
  // Each has a `number` that grows. `draw(item)` gives its row, which is then never drawn again.
  // One that is `oldestFirst` scrolls by itself, and has its `footer` at the live end.
  constructor({ load, draw, label, oldestFirst = false, footer }) {
    Object.assign(this, { load, draw, oldestFirst });
    this.#older.hidden = true;
    const parts = oldestFirst ? [this.#older, this.#rows, footer] : [this.#rows, this.#older];
    const about = { role: "log", "aria-live": "off", "aria-label": label };
    this.element = h(
      `.card.flush.feed.${oldestFirst ? "scrolls" : ""}`,
      { ...about, tabindex: oldestFirst && 0 },
      parts,
    );
  }

  get isEmpty() {
    return this.#rows.childElementCount === 0 && this.#older.hidden;
  }

  async refresh() {
    const { items, before } = await this.#page(null);
    const newest = this.#numbered().at(0)?.number ?? -1;
    const fresh = items.filter(({ number }) => number > newest);
    this.steadily(() => {
      // More has come than one page holds, so what is shown would no longer join on.
      if (!this.#loaded || (before && fresh.length === items.length)) {
        for (const row of this.#numbered()) row.remove();
        this.#setBefore(before);
      }
      this.#loaded = true;
      for (const item of fresh.reverse()) this.#insert(this.#row(item), !this.oldestFirst);
    });
  }

  // Adds a newer item, perhaps `instead` of a row that `hold` had put there for it.
  add(item, instead) {
    if (item.number > (this.#numbered().at(0)?.number ?? -1)) this.hold(this.#row(item), instead);
    else instead?.remove();
  }

  hold(row, instead) {
    this.steadily(() =>
      row && instead?.isConnected ? instead.replaceWith(row) : this.#insert(row, !this.oldestFirst),
    );
  }

  // Only a reader who is at the live end, and is pointing at nothing, is carried along.
  steadily(change) {
    const scroller = this.oldestFirst ? this.element : document.querySelector("main");
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    const fromEnd = this.oldestFirst ? scrollHeight - clientHeight - scrollTop : scrollTop;
    const selection = getSelection();
    const isHeld =
      (!selection.isCollapsed && this.element.contains(selection.anchorNode)) ||
      (!this.oldestFirst && this.#rows.matches(":hover"));
    const follows = fromEnd < NEAR_THE_END && !isHeld;
    const edge = scroller.getBoundingClientRect().top;
    const top = (row) => row.getBoundingClientRect().top;
    const isInSight = (row) => row.number && top(row) >= edge && top(row) < edge + clientHeight;
    const anchor = !follows && [...this.#rows.children].find(isInSight);
    const before = anchor && top(anchor);
    change();
    if (anchor?.isConnected) scroller.scrollTop += top(anchor) - before;
    if (!follows) return;
    this.#trim();
    if (this.oldestFirst) scroller.scrollTop = scroller.scrollHeight;
  }

  // Pages may come back empty, where a filter leaves out a long stretch.
  async #page(before) {
    let page = await this.load(before);
    while (page.items.length === 0 && page.before) page = await this.load(page.before);
    return page;
  }

  async #loadOlder() {
    const { items, before } = await this.#page(this.#before);
    const height = this.element.scrollHeight;
    const rows = items.map((item) => this.#row(item)).filter(Boolean);
    for (const row of rows) this.#insert(row, this.oldestFirst);
    if (!before && rows.length && this.#older.contains(document.activeElement)) {
      rows[0].tabIndex = 0; // the button is about to go
      rows[0].focus({ preventScroll: true });
    }
    this.#setBefore(before);
    if (this.oldestFirst) this.element.scrollTop += this.element.scrollHeight - height;
  }

  #trim() {
    const rows = this.#numbered();
    if (rows.length <= KEPT) return;
    for (const row of rows.slice(KEPT)) row.remove();
    this.#setBefore(rows[KEPT - 1].number);
  }

  #numbered = () =>
    [...this.#rows.children].filter((row) => row.number).sort((a, b) => b.number - a.number);

  #row(item) {
    const row = this.draw(item);
    return row && Object.assign(row, { number: item.number });
  }

  #insert(row, atTop) {
    if (row) this.#rows[atTop ? "prepend" : "append"](row);
  }

  #setBefore(before) {
    this.#before = before;
    this.#older.hidden = !before;
  }
}
