// Tickets in a lane for each status, and the meetings under them.
import { fill, h } from "../kit/dom.js";
import { brief, number, time } from "../kit/format.js";
import { button, dialog, field, select } from "../kit/forms.js";
import { unfolding } from "../kit/paging.js";
import { badge, empty, table } from "../kit/widgets.js";

export const NEWS = `TicketOpened TicketAssigned TicketMoved TasksPlanned TaskMoved MessagePosted
  ThreadMoved MeetingBegan MeetingEnded RunCompleted RunFailed RunCancelled`.split(/\s+/);
const LANES = ["backlog", "ready", "in_progress", "blocked", "in_review", "done"];
const TONES = {
  in_progress: "accent",
  in_review: "accent",
  blocked: "warn",
  waiting_for_human: "warn",
  high: "warn",
  done: "good",
  completed: "good",
  failed: "bad",
  critical: "bad",
};
const AT_ONCE = 50;

export const toneOf = (status) => TONES[status] ?? "plain";
export const spoken = (status) => status.replaceAll("_", " ");
export const standing = (status) => badge(spoken(status), toneOf(status));

const card = ({ id, title, assignee, priority, thread }) =>
  h(
    "a.card.stack.tight",
    { href: `#/board/${id}`, "data-key": id },
    h("span", h("b", id), " ", TONES[priority] && standing(priority)),
    h("span.prose", brief(title, 90)),
    assignee && h("span.muted.clipped", assignee),
    thread === "waiting_for_human" && h("span", badge("waits for you", "warn")),
  );

function lane(status, all, fold) {
  const tickets = all.filter((ticket) => ticket.status === status).reverse();
  const [shown, more] = fold(status, tickets.length);
  return h(
    "section.stack",
    { "aria-label": spoken(status) },
    h("h2.label", spoken(status), " ", number(tickets.length)),
    tickets.slice(0, shown).map(card),
    more,
  );
}

const meeting = ({ id, title, status, created, summary }) => [
  h("a.whole", { href: `#/board/${id}`, "data-key": id }, id),
  standing(status),
  time(created),
  title,
  brief(summary, 200),
];

function openTicket(view) {
  const [title, description] = [
    h("input", { required: true, maxlength: 200 }),
    h("textarea", { rows: 4 }),
  ];
  const levels = ["low", "medium", "high", "critical"].map((level) => [level, level]);
  const priority = select("Priority", levels, "medium", () => {});
  const fields = [
    field("Title", title),
    field("Description (optional)", description),
    field("Priority", priority),
  ];
  dialog("New ticket", fields, "Open", async () => {
    const said = { title: title.value, description: description.value, priority: priority.value };
    location.hash = `#/board/${(await view.post("board", said)).id}`;
  });
}

export default function (view) {
  const content = h(".stack");
  const opening = button("New ticket", () => openTicket(view), "primary");
  fill(view.root, h("header", h("h1", "Board"), h(".actions", opening)), content);
  const fold = (name, total) => unfolding(view, refresh, name, total, AT_ONCE);
  const refresh = view.keepFresh(content, NEWS, async () => {
    const { tickets, meetings } = await view.get("board");
    if (tickets.length + meetings.length === 0)
      return empty(
        "The board is empty",
        "Each goal of a team becomes a ticket, and agents and people can open more.",
        'ampere arc run research-paper --goal "Why is the sky blue?"',
      );
    const columns = ["Meeting|snug", "Status|snug", "Began|snug", "Title", "Summary|wide"];
    const [shown, more] = fold("meetings", meetings.length);
    return [
      h(
        ".lanes",
        LANES.map((status) => lane(status, tickets, fold)),
      ),
      meetings.length > 0 && table(columns, meetings.slice(-shown).reverse().map(meeting)),
      more,
    ];
  });
}
