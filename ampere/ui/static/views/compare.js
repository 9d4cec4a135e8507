// Two runs side by side.
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { badge, block, empty, runLink, table } from "../kit/widgets.js";

const LONGEST = 400;

function sideBySide(headings, rows) {
  const cell = (value) =>
    value == null
      ? h("span.muted", "nothing")
      : format.brief(value, LONGEST + 1).length > LONGEST
        ? block(value)
        : format.brief(value, LONGEST);
  const drawn = table(
    ["|snug.muted", ...headings.map((heading) => `${heading}|wide`)],
    rows.map(([label, a, b]) => [label, cell(a), cell(b)]),
  );
  drawn.querySelectorAll("tbody tr").forEach((row, index) => {
    const [, a, b] = rows[index];
    row.classList.toggle("differs", JSON.stringify(a) !== JSON.stringify(b));
  });
  return drawn;
}

export default function (view) {
  const { evaluation, case: index } = view.query;
  if (view.path.length !== 2 && !evaluation)
    return fill(
      view.root,
      empty("Two runs are needed", "Tick two in the list of runs, and press Compare."),
    );
  const content = h(".stack");
  fill(view.root, content);
  view.keepFresh(content, ["RunWaiting", "RunCompleted", "RunFailed", "RunCancelled"], async () => {
    const { first, second, decisions } = await (evaluation
      ? view.get(`evals/${encodeURIComponent(evaluation)}/${Number(index)}`)
      : view.get("diff", { first: view.path[0], second: view.path[1] }));
    const both = (label, read) => [label, read(first), read(second)];
    const headings = evaluation
      ? ["Recorded", "Variant"]
      : [first, second].map((run) => `${run.id.slice(0, 8)}${run.fork_of ? ", a fork" : ""}`);
    const differing = decisions.filter(({ same }) => !same).length;
    const verdict = differing
      ? badge(
          `${format.count(differing, "difference")} in ${format.count(decisions.length, "decision")}`,
          "warn",
        )
      : badge("the same decisions", "good");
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
        verdict,
      ),
      sideBySide(headings, [
        both("Status", (run) => run.status),
        both("Output", (run) => run.output),
        both("Models", (run) => run.models.join(", ")),
        both("Tokens", (run) => format.tokens(run.usage)),
        both("Cost", (run) => format.dollars(run.usage.cost)),
        ...(first.fork_of || second.fork_of
          ? [both("Of that, inherited", (run) => format.dollars(run.inherited.cost))]
          : []),
      ]),
      decisions.length > 0 &&
        sideBySide(
          headings,
          decisions.map((pair, index) => [`Decision ${index + 1}`, pair.first, pair.second]),
        ),
    ];
  });
}
