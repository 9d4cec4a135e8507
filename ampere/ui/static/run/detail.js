// All there is to know about one row.
import { argumentRows } from "../approvals.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { button } from "../kit/forms.js";
import { attachmentsIn, badge, block, facts, runLink, section } from "../kit/widgets.js";
import { changeGrant } from "../views/grants.js";
import { answerIn, builtin, denial, inWords, verdict } from "../wording.js";
import { isSearch, passage } from "./passages.js";
import { promptOf } from "./prompt.js";
import { lengthOf } from "./timeline.js";

export const payload = ({ data }) =>
  data === null
    ? h("p.muted", "Erased.")
    : [block(Object.keys(data).join() === "text" ? data.text : data), attachmentsIn(data)];

export function withheld(view, { agent, data }) {
  const canGrant = ["missing", "revoked"].includes(data.reason) && data.permission;
  const grant =
    canGrant && button("Grant", () => changeGrant(view, true, agent, data.permission), "small");
  return h("p", h("b.toned.bad", data.target), " ", denial(data), ". ", grant);
}

export function recalled({ id, situation, lesson, run, failure }) {
  const links = [
    h("a", { href: `#/memory/${id}` }, "provenance"),
    run && [" · learned in run ", runLink(run, { call: "learn" })],
  ];
  return h(
    `.message.${failure ? "bad" : "memory"}`,
    h("p", format.brief(lesson, 400)),
    h("p.muted", "When: ", format.brief(situation, 200)),
    h("p.muted", links),
  );
}

function model(view, { start, end, notes, call }, { timeline, texts }) {
  const { model, route, trim, queued, reserved, step } = start.data;
  const { message, usage, finish, error, partial } = end?.data ?? {};
  const { thinking, searches, citations } = end?.data ?? {};
  const cited = ({ url, title }) => h("p", title, " ", h("span.muted", url));
  const asked = ({ name, arguments: given }) => [
    h("p", "Asks for ", h("b.toned.tool", name)),
    block(given),
  ];
  const reason = (tool) => {
    const event = timeline.events.findLast(
      (e) => builtin(e) === "PermissionDenied" && e.data?.target === tool,
    );
    return event ? withheld(view, event) : h("p", tool);
  };
  return [
    facts({
      Model: model,
      "Why this model": route,
      Step: step,
      Tokens: usage && format.tokens(usage),
      Cached: usage?.cached_tokens
        ? `${format.count(usage.cached_tokens, "token")}, ${format.cached(usage)} of the input`
        : null,
      Reasoning: usage?.reasoning_tokens ? format.count(usage.reasoning_tokens, "token") : null,
      Cost: usage && format.dollars(usage.cost),
      Finish: finish,
      Queued: queued && format.duration(1000 * queued),
      Reserved:
        reserved &&
        format.count(reserved.tokens, "token") +
          (reserved.dollars ? `, ${format.dollars(reserved.dollars)}` : ""),
      Trimmed: trim && "to fit the model's context",
      Purpose: call.includes(".summary")
        ? "a summary of earlier messages"
        : start.data.side && "a side call",
      Streamed: start.data.private && "no",
      Retried: notes.map((note) => note.data?.error).join("; "),
    }),
    thinking && section("Thinking", block(thinking)),
    searches && section("Searches", block(searches.join("\n"))),
    section(
      "Reply",
      !end && h("p.prose.typing", { "data-typed": call }, texts.get(call)),
      message && [message.text && block(message.text), message.calls.map(asked)],
      partial && [block(partial), h("p.muted", "This is incomplete.")],
      error && h("p.error", error),
    ),
    citations && section("Citations", citations.map(cited)),
    promptOf(view, start.position, reason),
  ];
}

function tool(_, { start, end, notes }) {
  const edited = notes.findLast(({ data }) => data?.arguments)?.data.arguments;
  const { status, result, supplied, attachments } = end?.data ?? {};
  const shown = isSearch(start.data.name, result)
    ? [
        result.passages.length ? result.passages.map(passage) : h("p.muted", "Nothing matches."),
        result.note && h("p.toned.warn", String(result.note)),
        result.skipped?.map((why) => h("p.toned.warn", `Skipped ${why}`)),
      ]
    : status && block(result);
  return [
    section("Arguments", block(edited ?? start.data.arguments)),
    edited && section("Before an approver changed them", block(start.data.arguments)),
    status
      ? section(status === "ok" ? "Result" : status, shown, attachmentsIn(attachments))
      : h("p.muted", "It has not finished."),
    supplied &&
      h("p.muted", "A person or a fork supplied this result, in place of the tool's own."),
  ];
}

function question(_, { start, end: closed, notes }) {
  const { surface, deadline, approval } = start.data;
  // An answer is on the log before the run takes it up.
  const given = notes.find((note) => builtin(note) === "QuestionAnswered");
  const early = given?.data && { data: { ...given.data, status: "answered", at: given.time } };
  const end = closed ?? early;
  const shown = argumentRows({ surface, arguments: approval?.arguments });
  return [
    section("Question", h("p.prose", surface.title)),
    facts({
      Deadline: deadline && format.time(deadline),
      "Who may answer": approval?.approvers?.join(", "),
      Answer: end ? format.brief(end.data ? answerIn(end.data) : "(erased)", 2000) : "none yet",
      "With the text": end?.data?.text,
      By: end?.data?.by,
      At: end?.data?.at && format.time(end.data.at),
    }),
    end?.data?.arguments && section("Changed arguments", block(end.data.arguments)),
    shown ? section("Arguments asked for", shown) : surface.details && block(surface.details),
  ];
}

function hook(_, { start, end }) {
  const [did, text] = end?.data ? verdict(end.data) : ["has not returned", ""];
  return [facts({ Tool: start.data.name, It: did }), text !== "" && block(text)];
}

function agent(_, { start, end }) {
  const { status, reason, data } = end?.data ?? {};
  return [
    facts({ Run: runLink(start.data.run), "Asked with": start.data.trigger }),
    status
      ? section(status === "completed" ? "Answer" : status, reason ?? (data && payload({ data })))
      : h("p.muted", "It has not answered."),
  ];
}

function other(view, { start, end }) {
  const name = builtin(start);
  if (name === "PermissionDenied") return withheld(view, start);
  if (name === "PhaseEntered") return end?.data?.error && h("p.error", end.data.error);
  if (name !== "KnowledgeRecalled")
    return name && name !== "TextOutput" ? h("p.prose", inWords(start, 2000).text) : payload(start);
  const { query, memories, embeddings, degraded } = start.data;
  const how = degraded
    ? `words alone, since ${degraded}`
    : embeddings
      ? `words, and ${embeddings}`
      : "words";
  return [
    facts({ "Looked for": query && format.brief(query, 400), By: how }),
    section("Found", memories.length ? memories.map(recalled) : h("p.muted", "Nothing.")),
  ];
}

export function detail(view, row, state, fork) {
  const { title, tone } = inWords(row.start);
  const took = lengthOf(row);
  const body = h(".stack", { style: { gap: "inherit" } });
  const draw = (whole) =>
    fill(
      body,
      whole.start.data
        ? ({ model, tool, question, agent, hook }[row.kind] ?? other)(view, whole, state)
        : payload(whole.start),
      stored(whole, state.stepped),
    );
  draw(row);
  // The stream clips large events, so that a run's size does not depend on them.
  if (row.start.clipped || row.end?.clipped) {
    const whole = (event) => (event?.clipped ? view.get(`events/${event.position}`) : event);
    Promise.all([row.start, row.end].map(whole)).then(
      ([start, end]) => draw({ ...row, start, end }),
      (error) => body.prepend(h("p.error", `This is only the start of it. ${error.message}`)),
    );
  }
  const about = [
    row.start.call,
    format.time(row.start.time),
    took !== null && format.duration(took),
  ]
    .filter(Boolean)
    .join(" · ");
  return [
    h(
      ".stack.tight",
      h(
        ".actions",
        h(`h2.toned.${tone}`, title),
        row.start.inherited && badge("inherited", "plain"),
        fork,
      ),
      h("p.muted.id", about),
    ),
    body,
  ];
}

// The events behind a row. The one that was stepped to starts open.
export function stored({ start, notes, end }, stepped) {
  const folded = (event) => {
    const shown = h(
      "details",
      { ontoggle: () => shown.childElementCount === 1 && shown.append(block(event)) },
      h("summary.id", `${event.position} ${event.type}`),
    );
    shown.open = event.position === stepped?.position;
    return shown;
  };
  return section("Events", [start, ...notes, end].filter(Boolean).map(folded));
}
