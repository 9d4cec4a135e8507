// One ticket or meeting: its tasks as a graph, what its team has cost, and its thread.
import { search } from "../kit/api.js";
import { diagram } from "../kit/diagram.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { keepDraft } from "../kit/drafts.js";
import { button, dialog, field, form } from "../kit/forms.js";
import { unfolding } from "../kit/paging.js";
import { facts, runLink, section, table } from "../kit/widgets.js";
import { unattended } from "../unattended.js";
import { NEWS, spoken, standing, toneOf } from "./board.js";

const AT_ONCE = 200;
const BILLED = ["ModelReplied", "ModelFailed", "ModelRetried", "ModelCharged"];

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
    texts.filter(Boolean).map((text) => h("p.prose", text)),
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
  h(".prose", description),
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
    h("time", format.time(time)),
    h("b.clipped", { title: author }, author?.split(".").at(-1) ?? "a person"),
    h(`span.prose.${change ? "muted" : ""}`, text),
  );

function costs(team) {
  const sum = format.teamTotal(team);
  const total = [
    h("b", "Total"),
    "",
    format.number(sum.calls),
    format.tokens(sum),
    h("b", format.cost(sum)),
  ];
  const columns = ["Agent", "Phase", "Calls|number", "Tokens|number", "Cost|number"];
  return table(columns, [...team.map(share), total]);
}

function move(view, id, status) {
  const isNeeded = status === "blocked";
  const reason = h("input", { required: isNeeded });
  const content = field(isNeeded ? "Why" : "Why (optional)", reason);
  dialog(`Move ${id} to ${spoken(status)}`, content, "Move", () =>
    view.post(`board/${id}/move`, { status, reason: reason.value }),
  );
}

function composer(view, id) {
  const text = h("textarea", { rows: 2, required: true, "aria-label": "Message" });
  async function send() {
    await view.post(`board/${id}/post`, { text: text.value });
    text.value = "";
    dropDraft();
  }
  const box = form(send, h(".composer", text, h("button.primary", "Post")));
  const dropDraft = keepDraft(box, `thread ${id}`);
  return box;
}

export default function (view) {
  const [id] = view.path;
  const [notice, content, posting] = [h(".stack"), h(".stack"), composer(view, id)];
  const talk = h(".stack");
  let run;
  let drawn;
  const warn = () =>
    unattended(view, { q: run }, { caused_by: run }).then(
      (it) => fill(notice, it),
      () => {},
    );
  view.poll(() => run && warn());
  posting.hidden = true;
  fill(view.root, notice, content, talk, posting);
  const fold = (name, total) => unfolding(view, refresh, name, total, AT_ONCE);
  const refresh = view.keepFresh(content, [...NEWS, ...BILLED], async () => {
    const { item, tasks, thread, moves } = await view.get(`board/${id}`);
    const isArc = item.run && !item.participants;
    run = isArc && item.run;
    // Its run may have been pruned.
    const { team = [] } = isArc ? await view.get(`runs/${item.run}/team`).catch(() => ({})) : {};
    const [[someTasks, moreTasks], [somePosts, earlier]] = [
      fold("tasks", tasks.length),
      fold("posts", thread.length),
    ];
    const moving = (status) =>
      button(`Move to ${spoken(status)}…`, () => move(view, id, status), "small");
    const columns = ["Task|snug", "Status|snug", "What|wide", "Note|wide"];
    posting.hidden = item.thread === "resolved";
    // Drawing the thread again at each model call would lose what is selected in it.
    const latest = `${item.thread} ${thread.length} ${somePosts}`;
    await view.untilReleased();
    if (latest !== drawn)
      fill(
        talk,
        section(
          `Thread, ${spoken(item.thread)}`,
          item.thread === "waiting_for_human" && h("a", { href: "#/inbox" }, "Answer in the inbox"),
          earlier,
          h(".card.flush", { role: "log" }, thread.slice(-somePosts).map(post)),
        ),
      );
    drawn = latest;
    return [
      h(".actions", h("h1", item.id), standing(item.status), moves.map(moving)),
      isArc && tasks.length > 0 && graph(item.run, tasks),
      h(".columns", about(item), team.length > 0 && costs(team)),
      tasks.length > 0 && table(columns, tasks.slice(0, someTasks).map(task)),
      moreTasks,
    ];
  });
}
