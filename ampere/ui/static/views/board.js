// Tickets in a lane for each status, and the meetings under them.
import { fill, h } from "../kit/dom.js";
import { brief, number, time } from "../kit/format.js";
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

function lane(status, all) {
  const tickets = all.filter((ticket) => ticket.status === status).reverse();
  return h(
    "section.stack",
    { "aria-label": spoken(status) },
    h("h3", spoken(status), " ", number(tickets.length)),
    tickets.slice(0, AT_ONCE).map(card),
    tickets.length > AT_ONCE && h("p.muted", `The latest ${AT_ONCE} are shown.`),
  );
}

const meeting = ({ id, title, status, created, summary }) => [
  h("a.whole", { href: `#/board/${id}`, "data-key": id }, id),
  standing(status),
  time(created),
  title,
  brief(summary, 200),
];

export default function (view) {
  const content = h(".stack");
  fill(view.root, h("header", h("h1", "Board")), content);
  view.keepFresh(content, NEWS, async () => {
    const { tickets, meetings } = await view.get("board");
    if (tickets.length + meetings.length === 0)
      return empty(
        "The board is empty",
        "Each goal of a team becomes a ticket, and agents and people can open more.",
        'ampere arc run research-paper --goal "Why is the sky blue?"',
      );
    const columns = ["Meeting|snug", "Status|snug", "Began|snug", "Title", "Summary|wide"];
    return [
      h(
        ".lanes",
        LANES.map((status) => lane(status, tickets)),
      ),
      meetings.length > 0 && table(columns, meetings.slice(-AT_ONCE).reverse().map(meeting)),
    ];
  });
}
