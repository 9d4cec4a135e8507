// The evaluations that `ampere eval` has kept, and one evaluation's scores and cases.
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { button, select } from "../kit/forms.js";
import { badge, block, empty, table } from "../kit/widgets.js";

const PAGE = 200;
const LONGEST = 200;
const LOOK_EVERY_MS = 5000;
const TONES = { better: "good", worse: "bad", mixed: "warn" };
const ORDER = ["worse", "mixed", "better", null, "same"];

const toned = (word) => word && badge(word, TONES[word] ?? "plain");
const outcome = ({ passed }) => badge(passed ? "passed" : "failed", passed ? "good" : "bad");

function figure(name, value, sign = "") {
  const size = name === "cost" ? format.dollars(Math.abs(value)) : Math.abs(value).toFixed(2);
  return `${value < 0 ? "−" : sign}${size}`;
}

async function listing(view) {
  const { evaluations } = await view.get("evals");
  const advice = "Try a changed prompt or another model on this log's runs, with no side effect.";
  if (evaluations.length === 0) return empty("No evaluations yet", advice, "ampere eval APP");
  const rows = evaluations.map((it) => [
    h("a.whole", { href: `#/evals/${it.name}`, "data-key": it.name }, it.name),
    outcome(it),
    [it.agents.join(", "), it.model && h(".muted.id", it.model)],
    ...[it.cases, it.changes.better ?? 0, it.changes.worse ?? 0].map(format.number),
    it.unpriced && !it.dollars ? "unknown" : format.cost(it),
    format.time(it.time),
  ]);
  const figures = ["Cases", "Better", "Worse", "Spent", "When"].map((name) => `${name}|number`);
  return table(["Evaluation|snug", "Outcome|snug", "Agents|wide", ...figures], rows);
}

function scoreRow([name, { mean, baseline, cases, interval, verdict }]) {
  const isPaired = baseline !== null;
  const range = interval?.map((end) => figure(name, end, "+")).join(" to ") ?? "too few cases";
  return [
    name,
    format.number(cases),
    isPaired && figure(name, baseline),
    figure(name, mean),
    isPaired && figure(name, mean - baseline, "+"),
    isPaired && range,
    toned(verdict),
  ];
}

function output(value) {
  const start = format.brief(value ?? "", LONGEST);
  return start.endsWith("…") ? h("details", h("summary", start), block(value)) : start;
}

function caseRow(report, result, index) {
  const moves = Object.entries(result.scores)
    .filter(([name, value]) => report.scores[name].counts && result.baseline[name] !== value)
    .map(([name, value]) => {
      const before = name in result.baseline ? `${figure(name, result.baseline[name])} → ` : "";
      return h("div", `${name} ${before}${figure(name, value)}`);
    });
  const href = `#/compare?evaluation=${report.name}&case=${index}`;
  const notes = [result.error, result.reason, ...result.not_run.map((call) => `Not run: ${call}`)];
  return [
    result.is_recorded && result.was_tried
      ? h("a.whole.id", { href, "data-key": result.id }, result.id)
      : result.id,
    result.was_tried ? toned(result.change) : badge("not tried", "warn"),
    result.input,
    [output(result.output), notes.map((note) => note && h(".toned.warn", note))],
    moves,
  ];
}

async function one(view, name) {
  const report = await view.get(`evals/${name}`);
  const list = h(".stack");
  const indices = [...report.cases.keys()].sort(
    (a, b) => ORDER.indexOf(report.cases[a].change) - ORDER.indexOf(report.cases[b].change),
  );
  function draw(most = PAGE) {
    const chosen = indices.filter((at) =>
      [report.cases[at].change, ""].includes(view.query.change ?? ""),
    );
    const rows = chosen.slice(0, most).map((at) => caseRow(report, report.cases[at], at));
    fill(
      list,
      table(["Case|snug", "Change|snug", "Input|wide", "Output|wide", "Scores|snug"], rows),
      chosen.length > most &&
        h(
          ".actions",
          button("More cases", () => draw(most + PAGE)),
        ),
    );
  }
  const choices = [["", "All cases"], ...ORDER.filter(Boolean).map((word) => [word, word])];
  const filter = select("Change", choices, view.query.change, (change) => {
    view.remember({ change });
    draw();
  });
  draw();
  const about = [report.name, report.agents.join(", "), report.model, format.time(report.time)];
  const figures = ["Cases", "Baseline", "Variant", "Difference", "95% interval"].map(
    (it) => `${it}|number`,
  );
  return [
    h(".actions", outcome(report), h("span.muted", about.filter(Boolean).join(" · "))),
    report.faults.map((fault) => h("p.error", fault)),
    table(["Score", ...figures, "Verdict"], Object.entries(report.scores).map(scoreRow)),
    h(".actions", filter),
    list,
  ];
}

export default async function (view) {
  const [name] = view.path;
  const draw = (content) => fill(view.root, h("header", h("h1", "Evals")), content);
  draw(await (name ? one(view, name) : listing(view)));
  // Reports are files beside the log, so no event announces one.
  if (!name) view.poll(() => listing(view).then(draw, () => {}), LOOK_EVERY_MS);
}
