// One ticket or meeting: its tasks as a graph, what its team has cost, and its thread.
import { search } from "../kit/api.js";
import { diagram } from "../kit/diagram.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { facts, runLink, section, table } from "../kit/widgets.js";
import { NEWS, spoken, standing, toneOf } from "./board.js";

const AT_ONCE = 200;

const itemLink = (id) => [h("a", { href: `#/board/${id}` }, id), " "];

// A fan-out is one box, with a count of its parts.
function graph(run, tasks) {
  const nodes = new Map();
  for (const { id, status, assignee, part_of: whole } of tasks) {
    if (whole) continue;
    const parts = tasks.filter((task) => task.part_of === id);
    const done = parts.filter((part) => part.status === "completed").length;
    const note = parts.length ? `${done} of ${format.count(parts.length, "part")}` : spoken(status);
    const href = assignee.includes(".")
      ? `#/runs${search({ caused_by: run, agent: assignee })}`
      : `#/runs/${run}`;
    nodes.set(id, { kind: "task", name: id, note, href, tone: toneOf(status), next: new Map() });
  }
  for (const { id, after } of tasks)
    for (const earlier of after) nodes.get(earlier).next.set(nodes.get(id), null);
  return diagram([...nodes.values()]);
}

function about(item) {
  const { title, description, reason, summary, decisions, actions, ticket, run } = item;
  const texts = [title, description !== title && description, summary, ...(decisions ?? [])];
  return h(
    ".card.stack",
    texts.filter(Boolean).map((text) => h("p.prose", format.brief(text, 4000))),
    facts({
      Why: reason,
      "Opened by": item.creator ?? "a person",
      Assignee: item.assignee,
      Kind: item.type && `${item.type}, of ${item.priority} priority`,
      Due: item.due && format.time(item.due),
      With: item.participants?.join(", "),
      About: ticket && itemLink(ticket),
      "Action items": actions?.length > 0 && actions.map(itemLink),
      Run: run && runLink(run),
    }),
  );
}

const task = ({ id, status, description, note }) => [
  h("b", id),
  standing(status),
  format.brief(description, 200),
  note,
];
const share = ({ agent, phase, calls, usage }) => [
  agent,
  phase,
  format.number(calls),
  format.tokens(usage),
  format.dollars(usage.cost),
];
const post = ({ author, text, change, time }) =>
  h(
    ".thought",
    h("time", format.clock(time)),
    h("b.clipped", { title: author }, author?.split(".").at(-1) ?? "a person"),
    h(`span.prose.${change ? "muted" : ""}`, text),
  );

export default function (view) {
  const content = h(".stack");
  fill(view.root, content);
  view.keepFresh(content, NEWS, async () => {
    const { item, tasks, thread } = await view.get(`board/${view.path[0]}`);
    const isArc = item.run && !item.participants;
    const { team = [] } = isArc ? await view.get(`runs/${item.run}/team`) : {};
    const costs = ["Agent", "Phase", "Calls|number", "Tokens|number", "Cost|number"];
    return [
      h(".actions", h("h1", item.id), standing(item.status)),
      isArc && tasks.length > 0 && graph(item.run, tasks),
      h(".columns", about(item), team.length > 0 && table(costs, team.map(share))),
      tasks.length > 0 &&
        table(["Task|snug", "Status|snug", "What", "Note|wide"], tasks.slice(0, AT_ONCE).map(task)),
      tasks.length > AT_ONCE && h("p.muted", `And ${format.number(tasks.length - AT_ONCE)} more.`),
      section(
        `Thread, ${spoken(item.thread)}`,
        item.thread === "waiting_for_human" && h("a", { href: "#/inbox" }, "Answer in the inbox"),
        h(".card.flush", { role: "log" }, thread.slice(-AT_ONCE).map(post)),
      ),
    ];
  });
}
