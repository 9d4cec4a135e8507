// The ways to the rest of a list. Each keeps its place in the address.
import { h } from "./dom.js";
import { number } from "./format.js";
import { button } from "./forms.js";

// For a list that the server gives a page at a time. `older` is the next page's `before`.
export function pager(view, refresh, older) {
  const turn = (label, before) =>
    button(label, () => {
      refresh({ before });
      view.root.scrollIntoView();
    });
  return h(".actions", view.query.before && turn("Newest", null), older && turn("Older", older));
}

// For a list that is all here: how many to draw, and a button while there are more.
export function unfolding(view, refresh, name, total, step) {
  const shown = Math.max(step, Number(view.query[name]) || 0);
  const label = `Show ${number(Math.min(step, total - shown))} more of ${number(total)}`;
  const more = button(label, () => refresh({ [name]: shown + step }), "small");
  more.dataset.key = `more ${name}`;
  return [shown, total > shown && h(".actions", more)];
}
