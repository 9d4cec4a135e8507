// Passages of documents: those that a search found, and those that an answer cites.
import { h } from "../kit/dom.js";
import { runLink } from "../kit/widgets.js";

export function passage({ id, file, heading, page, text, run, call, inferred }) {
  const place = [file, heading, page && `page ${page}`].filter(Boolean).join(" · ");
  return h(
    ".message.tool",
    h("p", h("span.id.muted", `[${id}] `), h("b", place)),
    h("p.prose", text),
    run &&
      h(
        "p.muted",
        inferred && "The answer does not name it, but shares its words. ",
        call ? `Found by the search at ${call}, in run ` : "Found earlier, in run ",
        runLink(run, { call }),
      ),
  );
}

export const isSearch = (name, result) =>
  name === "search_documents" &&
  Array.isArray(result?.passages) &&
  result.passages.every((it) => typeof it?.text === "string");
