// The pieces that every page shows things with.
import { search } from "./api.js";
import { fill, h } from "./dom.js";
import { number } from "./format.js";

const SHOWN_AT_FIRST = 20_000;

export const badge = (text, tone = text) => h(`span.badge.${tone}`, text);
export const runAddress = (id, params) => `#/runs/${id}${search(params)}`;
export const runLink = (id, params) => h("a.id", { href: runAddress(id, params) }, id.slice(0, 8));
export const section = (title, ...children) => h("section.stack.tight", h("h3", title), children);

export function empty(title, advice, command) {
  return h(".card.empty", h("h2", title), h("p", advice), command && h("code", command));
}

// Any value, whole. Text is shown as it is, and the rest as JSON.
export function block(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2);
  const shown = h("pre.block", { tabindex: 0 }, text.slice(0, SHOWN_AT_FIRST));
  if (text.length <= SHOWN_AT_FIRST) return shown;
  const onclick = () => (fill(shown, text).focus(), more.remove());
  const more = h("button.small", { onclick }, `Show all ${number(text.length)} characters`);
  return h(".stack.tight", shown, h(".actions", more));
}

const given = (pairs) =>
  Object.entries(pairs).filter(([, v]) => v != null && v !== false && v !== "");

export function facts(pairs) {
  return h(
    "dl.facts",
    given(pairs).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function figures(pairs) {
  return h(
    ".figures",
    given(pairs).map(([name, value]) => h("div", h("span", name), h("b", value))),
  );
}

// A column is its heading, with any classes after a bar: "Cost|number".
export function table(columns, rows) {
  const parts = columns.map((column) => column.split("|"));
  // Where it is too narrow for columns, each cell shows its own heading.
  function cell(tag, index, content) {
    const [heading, classes = ""] = parts[index];
    const label = { "data-label": (tag === "td" && heading) || null };
    return h(`${heading ? tag : "td"}.${classes}`, label, content);
  }
  const head = h(
    "thead",
    h(
      "tr",
      parts.map(([heading], index) => cell("th", index, heading)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((row) =>
      h(
        "tr",
        row.map((value, index) => cell("td", index, value)),
      ),
    ),
  );
  return h(`.card.flush.table.${columns.length > 5 ? "many" : ""}`, h("table", head, body));
}

// The images and documents that some data mentions.
export function attachmentsIn(data) {
  if (data === null || typeof data !== "object") return [];
  if (!/^[0-9a-f]{64}$/.test(data.sha256)) return Object.values(data).flatMap(attachmentsIn);
  const [address, name] = [`api/attachments/${data.sha256}`, String(data.name || data.media_type)];
  const isPicture = /^image\/(png|jpeg|gif|webp)$/.test(data.media_type);
  return [
    isPicture
      ? h("img.picture", { src: address, alt: name })
      : h("a", { href: address, download: name }, name),
  ];
}
