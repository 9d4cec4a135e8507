// Builds elements from the server's Markdown tokens. Only these tags can come of a model's text.
import { h } from "../kit/dom.js";

const TAGS = new Set(
  "a blockquote br code em hr li ol p pre s strong table tbody td th thead tr ul".split(" "),
);
const DEEPEST = 40;

function element(tag, { href, start }) {
  if (/^h[1-6]$/.test(tag)) return h(tag === "h1" ? "h2" : "h4");
  if (tag === "a" && href)
    return h("a", { href, title: href, target: "_blank", rel: "noreferrer" });
  if (tag === "pre") return h("pre.block", { tabindex: 0 });
  return h(TAGS.has(tag) && tag !== "a" ? tag : "span", { start });
}

export function markdown(tokens) {
  const open = [h(".markdown")];
  for (const token of tokens) {
    const parent = open[Math.min(open.length - 1, DEEPEST)];
    if (token.close) open.pop();
    else if (token.open) open.push(parent.appendChild(element(token.open, token)));
    else {
      const holder = token.tag ? parent.appendChild(element(token.tag, token)) : parent;
      holder.append(...h("span", token.text).childNodes);
    }
  }
  return open[0];
}
