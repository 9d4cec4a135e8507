// Two runs side by side.
import { difference } from "../kit/difference.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { badge, block, empty, runLink, table } from "../kit/widgets.js";

const LONGEST = 400;

const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const differs = ([, a, b]) => JSON.stringify(a ?? null) !== JSON.stringify(b ?? null);

// JSON writes a text of many lines as one. Its escapes stay, and each \n also ends a line.
const unrolled = (value) =>
  textOf(value).replace(/"[^"\\\n]*(?:\\.[^"\\\n]*)*"?/g, (quoted) =>
    quoted.replace(/\\./g, (pair) => (pair === "\\n" ? "\\n\n" : pair)),
  );

function cells(row) {
  const [, a, b] = row;
  if (a != null && b != null && differs(row)) return difference(unrolled(a), unrolled(b));
  const alone = (text) => (text.length > LONGEST ? block(text) : h(".prose", text));
  return [a, b].map((value) =>
    value == null ? h("span.muted", "nothing") : alone(unrolled(value)),
  );
}

function sideBySide(headings, rows) {
  const drawn = table(
    ["|snug.muted", ...headings.map((heading) => `${heading}|wide`)],
    rows.map((row) => [row[0], ...cells(row)]),
  );
  for (const [index, row] of drawn.querySelectorAll("tbody tr").entries())
    row.classList.toggle("differs", differs(rows[index]));
  return drawn;
}

// Green is kept for runs that were given the same, did the same, and ended the same.
function verdict(decisions, outcome) {
  const differing = decisions.filter(({ same }) => !same).length;
  const [some, all] = [
    format.count(differing, "difference"),
    format.count(decisions.length, "decision"),
  ];
  if (differing) return badge(`${some} in ${all}`, "warn");
  const others = outcome.filter(differs).map(([label]) => label.toLowerCase());
  if (others.length) return badge(`they differ in ${others.join(", ")}`, "warn");
  return decisions.length
    ? badge("the same decisions", "good")
    : badge("neither made a call", "plain");
}

export default function (view) {
  const { evaluation, case: index } = view.query;
  if (view.path.length !== 2 && !evaluation)
    return fill(
      view.root,
      empty("Two runs are needed", "Tick two in the list of runs, and press Compare."),
    );
  const content = h(".stack");
  let shown;
  fill(view.root, content);
  view.keepFresh(content, ["RunWaiting", "RunCompleted", "RunFailed", "RunCancelled"], async () => {
    const { first, second, decisions } = await (evaluation
      ? view.get(`evals/${encodeURIComponent(evaluation)}/${Number(index)}`)
      : view.get("diff", { first: view.path[0], second: view.path[1] }));
    // Drawing the same again would fold what the reader has unfolded.
    const latest = JSON.stringify([first, second, decisions]);
    if (latest === shown && content.querySelector("table")) return undefined;
    shown = latest;
    const both = (label, read) => [label, read(first), read(second)];
    const headings = evaluation
      ? ["Recorded", "Variant"]
      : [first, second].map((run) => `${run.id.slice(0, 8)}${run.fork_of ? ", a fork" : ""}`);
    const outcome = [
      both(
        "Trigger",
        ({ trigger }) => trigger && `${trigger.type} ${textOf(trigger.data ?? "(erased)")}`,
      ),
      both("Status", (run) => run.status),
      both("Reason", (run) => run.reason),
      both("Output", (run) => run.output),
    ].filter(([, a, b]) => a != null || b != null);
    return [
      h(
        ".actions",
        h("h1", "Compare"),
        first.agent,
        runLink(first.id),
        h("span.muted", "with"),
        evaluation
          ? ["its variant in ", h("a.id", { href: `#/evals/${evaluation}` }, evaluation)]
          : [second.agent, runLink(second.id)],
        verdict(decisions, outcome),
      ),
      sideBySide(headings, [
        ...outcome,
        both("Models", (run) => run.models.join(", ") || null),
        both("Tokens", (run) => format.tokens(run.usage)),
        both("Cost", (run) => format.dollars(run.usage.cost)),
        ...(first.fork_of || second.fork_of
          ? [both("Of that, inherited", (run) => format.dollars(run.inherited.cost))]
          : []),
      ]),
      decisions.length > 0 &&
        sideBySide(
          headings,
          decisions.map((pair, at) => [`Decision ${at + 1}`, pair.first, pair.second]),
        ),
    ];
  });
}
