// The list of runs.
import { feedbackTone } from "../feedback.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { agentFilter, button, searchBox, select, tenantFilter } from "../kit/forms.js";
import { pager } from "../kit/paging.js";
import { badge, empty, runAddress, table } from "../kit/widgets.js";
import { startRun } from "../publishing.js";
import { retryFailed } from "../run/steering.js";

const NEWS = [
  "RunStarted",
  "PhaseEntered", // a queued run has begun
  ...["QuestionAnswered", "QuestionDismissed", "QuestionTimedOut", "CancelRequested"],
  "RunResumed",
  "RunRetried",
  "RunWaiting",
  "RunCompleted",
  "RunFailed",
  "RunCancelled",
  "ModelReplied",
  "ModelFailed",
  "ModelCharged",
  "FeedbackGiven",
];
const STATUSES = ["queued", "running", "waiting", "completed", "failed", "cancelled"];
const FEEDBACK = Object.entries({
  "": "All feedback",
  good: "good",
  bad: "bad",
  any: "any given",
  none: "none given",
});
const RETRY_FILTERS = [
  "q",
  "agent",
  "key",
  "tenant",
  "trigger",
  "caused_by",
  "code",
  "source",
  "outside",
];
const FILTERS = [...RETRY_FILTERS, "status", "feedback", "fork_of", "forks", "before"];
const CHIPS = ["key", "trigger", "source", "outside", "caused_by", "fork_of", "forks", "code"];
const FLAGS = { outside: "woken from outside", forks: "without forks" };
const COLUMNS = [
  "|snug",
  "Agent|name",
  "Status|snug",
  "Given|wide",
  "Result|wide",
  "Tokens|number",
  "Cost|number",
  "Took|number",
  "Started|number",
];

const verdict = (score) => h(`small.toned.${feedbackTone(score)}`, `feedback ${score}`);

export default function (view) {
  const [list, chips, ticked] = [h(".stack"), h(".actions"), h(".actions")];
  let hasRunning = false;
  const picked = new Set();
  const compare = button(
    "Compare",
    () => (location.hash = `#/compare/${[...picked].reverse().join("/")}`),
  );
  const chosen = (names) =>
    Object.fromEntries(
      names.filter((name) => view.query[name]).map((name) => [name, view.query[name]]),
    );
  const retry = button("Retry failed…", () => retryFailed(view, chosen(RETRY_FILTERS)));
  retry.hidden = true;
  const filter = (changes) => refresh({ before: null, ...changes });
  const canStart = Object.keys(view.info.triggers).length > 0;
  if (canStart) view.keys.n = () => startRun(view);

  function pick(id, isPicked) {
    picked[isPicked ? "add" : "delete"](id);
    compare.disabled = picked.size !== 2;
    compare.title = compare.disabled ? "Tick two runs to compare them" : "";
    // A filter or another page may hide a ticked run, which must still be in reach.
    function untick(run) {
      pick(run, false);
      refresh();
    }
    const chip = (run) => button(`ticked: ${run.slice(0, 8)} ✕`, () => untick(run), "small");
    fill(ticked, [...picked].map(chip));
  }

  function row(run) {
    const onchange = ({ target }) => pick(run.id, target.checked);
    const under = (...parts) => h(".muted.id.clipped", parts.filter(Boolean).join(" · "));
    return [
      h("input", {
        type: "checkbox",
        "aria-label": `Compare ${run.id}`,
        "data-key": `pick ${run.id}`,
        checked: picked.has(run.id),
        onchange,
      }),
      [
        h("a.whole", { href: runAddress(run.id), "data-key": run.id }, run.agent),
        under(run.id.slice(0, 8), run.fork_of && "fork", run.joined && "joined"),
      ],
      [
        badge(run.queued ? "queued" : run.status),
        run.unattended && h("div", h("small.toned.warn", "no process")),
        run.feedback !== null && h("div", verdict(run.feedback)),
      ],
      [
        h(".clipped", run.given),
        under(run.trigger.replace("ampere.", "") || "erased", run.tenant, run.key),
      ],
      h(`.clipped.${run.status === "completed" ? "" : "muted"}`, run.result ?? run.reason),
      run.calls > 0 && format.tokens(run),
      run.calls > 0 && format.cost(run),
      run.ended && format.duration(Math.max(0, new Date(run.ended) - new Date(run.started))),
      format.time(run.started),
    ];
  }

  async function load() {
    const filters = chosen(FILTERS);
    const { runs, more } = await view.get("runs", filters);
    hasRunning = runs.some((run) => run.status === "running");
    retry.hidden =
      Boolean(filters.feedback) || !runs.some((run) => run.status === "failed" && !run.fork_of);
    const chip = (name) =>
      filters[name] &&
      button(
        `${FLAGS[name] ?? `${name.replace("_", " ")}: ${filters[name]}`} ✕`,
        () => filter({ [name]: null }),
        "small",
      );
    fill(chips, CHIPS.map(chip));
    if (runs.length === 0) return nothing(Object.keys(filters).length > 0, canStart);
    return [table(COLUMNS, runs.map(row)), pager(view, refresh, more && runs.at(-1).position)];
  }

  pick(null, false);
  const statuses = [["", "Any status"], ...STATUSES.map((status) => [status, status])];
  fill(
    view.root,
    h(
      "header",
      h("h1", "Runs"),
      h(".actions", ticked, retry, compare, canStart && button("New run", view.keys.n, "primary")),
    ),
    h(
      ".actions",
      searchBox(view, "Search runs", filter),
      agentFilter(view, filter),
      tenantFilter(view, filter),
      select("Status", statuses, view.query.status, (status) => filter({ status })),
      select("Feedback", FEEDBACK, view.query.feedback, (feedback) => filter({ feedback })),
      chips,
    ),
    list,
  );
  const refresh = view.keepFresh(list, NEWS, load);
  view.poll(() => hasRunning && refresh());
}

function nothing(isFiltered, canStart) {
  if (isFiltered)
    return empty(
      "No run matches",
      "Try fewer words, or clear a filter. Search looks at ids, agents, keys, and the start of what a run was given and gave.",
    );
  if (canStart)
    return empty(
      "No runs yet",
      "Press New run. Runs that any other process starts on this log appear here too.",
    );
  return empty(
    "No runs yet",
    "They appear here as any process starts them on this log. For a first one, try:",
    "ampere demo",
  );
}
