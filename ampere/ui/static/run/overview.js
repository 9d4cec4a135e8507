// A run at a glance: what woke it, what it knew and was denied, and what came of it.
import { h } from "../kit/dom.js";
import { badge, runLink, section } from "../kit/widgets.js";
import { builtin } from "../wording.js";
import { payload, recalled, stored, withheld } from "./detail.js";
import { passage } from "./passages.js";

const MOST_LISTED = 10;

const folded = (rows) => [
  rows.slice(0, MOST_LISTED),
  rows.length > MOST_LISTED &&
    h(
      "details",
      h("summary", `${rows.length - MOST_LISTED} more`),
      h(".stack", rows.slice(MOST_LISTED)),
    ),
];

// A reason may name the run that this one waits behind, or gave way to.
const linked = (reason) =>
  reason
    .split(/(?<=run )([a-z2-7]{16})\b/)
    .map((part, index) => (index % 2 ? runLink(part) : part));

export function overview(view, { timeline, trigger, texts, relatives, stepped }) {
  const [first] = timeline.events;
  const all = (name) => timeline.events.filter((event) => builtin(event) === name && event.data);
  const once = (items, key) => [...new Map(items.map((item) => [key(item), item])).values()];
  const denials = once(all("PermissionDenied"), ({ data }) => `${data.target} ${data.permission}`);
  const memories = once(
    all("KnowledgeRecalled").flatMap(({ data }) => data.memories),
    ({ id }) => id,
  );
  const thinking = timeline.open.filter((row) => row.kind === "model");
  const last = timeline.events.findLast((event) => builtin(event)?.startsWith("Run"));
  const { reason, message, where } = (timeline.shownStatus !== "running" && last.data) || {};
  const compareWith = (a, b) => h("a", { href: `#/compare/${a}/${b}` }, "compare");
  const cited = all("RunCompleted").at(-1)?.data.citations;
  const host = timeline.ended && timeline.events.at(-1).data?.joined;
  const ticket = all("TasksPlanned")[0]?.data.item;
  const origin = first.data?.origin;
  const relative = (run) =>
    h(
      "p",
      `${run.agent} `,
      runLink(run.id),
      " ",
      badge(run.status),
      run.fork_of && [" ", compareWith(first.run, run.id)],
    );
  const listed = (title, { runs, more }, filter) =>
    runs.length > 0 &&
    section(
      title,
      runs.map(relative),
      more && h("a", { href: `#/runs?${filter}=${first.run}` }, "All of them"),
    );
  const cut = (event) =>
    event.clipped &&
    h("a", { href: `api/events/${event.position}` }, "This is only its start. See it whole");
  return [
    origin &&
      section(
        "A fork",
        h(
          "p",
          "Of run ",
          runLink(origin.run),
          ` at ${origin.at} · `,
          compareWith(origin.run, first.run),
        ),
        h("p.muted", "A fork stores no memory or history, and wakes no agent."),
      ),
    section(
      "Woken by",
      h(
        "p",
        h("b", builtin(trigger) ?? trigger.type),
        trigger.run && [
          ` from ${trigger.agent}, in run `,
          runLink(trigger.run, { event: trigger.position }),
        ],
      ),
      payload(trigger),
      cut(trigger),
    ),
    thinking.length > 0 &&
      section(
        "Thinking",
        thinking.map(({ call }) => h("p.prose.typing", { "data-typed": call }, texts.get(call))),
      ),
    timeline.output && section("Output", payload(timeline.output), cut(timeline.output)),
    host && section("Joined", h("p", "Its message was taken by run ", runLink(host))),
    cited && section("Cited", h(".stack", cited.map(passage))),
    reason &&
      section(
        timeline.status,
        h(`p.prose.${timeline.status === "failed" ? "error" : ""}`, linked(message ?? reason)),
        where && h("p.muted", "Raised at ", h("code", where)),
      ),
    ticket &&
      section("Its team", h("a", { href: `#/board/${ticket}` }, `Tasks and cost, on ${ticket}`)),
    denials.length > 0 &&
      section("Withheld by the gate", folded(denials.map((event) => withheld(view, event)))),
    memories.length > 0 && section("Recalled", h(".stack", folded(memories.map(recalled)))),
    relatives &&
      !stepped && [
        listed("It woke", relatives.woken, "caused_by"),
        listed("Forks", relatives.forks, "fork_of"),
      ],
    stepped && stored(timeline.rows[0], stepped),
  ];
}
