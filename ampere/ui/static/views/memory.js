// What agents have learned, and for one entry, where it came from.
import { fill, h } from "../kit/dom.js";
import { brief, time } from "../kit/format.js";
import {
  agentFilter,
  button,
  dialog,
  field,
  searchBox,
  select,
  tenantFilter,
} from "../kit/forms.js";
import { pager, unfolding } from "../kit/paging.js";
import { badge, empty, facts, runAddress, runLink, section, table } from "../kit/widgets.js";
import { inWords } from "../wording.js";

const NEWS = ["KnowledgeStored", "KnowledgeRetracted", "RunFailed", "KeyForgotten"];
const MOST = 100;
const MOST_SOURCES = 10;
const STATUSES = { "": "Current", corrected: "Corrected", retracted: "Retracted" };

const scopeOf = ({ scope, key, tenant }) =>
  (scope === "key" ? `key ${key}` : scope) + (tenant ? ` of ${tenant}` : "");
const entryLink = (id) => h("a.id", { href: `#/memory/${id}` }, id.slice(0, 8));

export default function (view) {
  const content = h(".stack");
  if (view.path.length) {
    fill(view.root, content).classList.add("narrow");
    const refresh = view.keepFresh(content, NEWS, async () => {
      const { times, recalls } = view.query;
      return provenance(
        view,
        await view.get(`memory/${view.path[0]}`, { times, recalls }),
        refresh,
      );
    });
    return;
  }
  const filter = (changes) => refresh({ before: null, ...changes });
  fill(
    view.root,
    h("header", h("h1", "Memory")),
    h(
      ".actions",
      searchBox(view, "Search as Recall does", filter),
      agentFilter(view, filter),
      tenantFilter(view, filter),
      select("Status", Object.entries(STATUSES), view.query.status, (status) => filter({ status })),
    ),
    content,
  );
  const refresh = view.keepFresh(content, NEWS, async () => {
    const { q, agent, tenant, status, before } = view.query;
    const page = await view.get("memory", { q, agent, tenant, status, before, limit: MOST });
    const { memories } = page;
    if (memories.length > 0)
      return [
        listing(memories),
        pager(view, refresh, page.before),
        memories.length === MOST &&
          !("before" in page) &&
          h("p.muted", `These are the best ${MOST} matches. Add a word to narrow them.`),
      ];
    if (q || agent || tenant || status)
      return empty("No memory matches", "Search matches whole words. Try others, or all agents.");
    return empty(
      "Nothing is learned yet",
      "Each run leaves what its Learn phase returns, and a failed run leaves its failure.",
    );
  });
}

function listing(memories) {
  const row = (memory) => [
    brief(memory.situation, 200),
    [
      memory.failure && [badge("failure", "bad"), " "],
      h(
        "a.whole",
        { href: `#/memory/${memory.id}`, "data-key": memory.id },
        brief(memory.lesson, 200),
      ),
    ],
    memory.agent,
    brief(scopeOf(memory), 28),
    memory.times,
    memory.run && runLink(memory.run),
  ];
  return table(
    ["When|wide", "Then|wide", "Agent|name", "Scope|snug", "Times|number", "Learned in|snug"],
    memories.map(row),
  );
}

function provenance(view, entry, refresh) {
  const { memory, status, note, corrects, task, tags, sources, recalled_by, twins } = entry;
  const isCurrent = status === "current";
  const [times, moreSources] = unfolding(view, refresh, "times", memory.times, MOST_SOURCES);
  const [recalls, moreReaders] = unfolding(view, refresh, "recalls", entry.recalls, MOST);
  const source = (event) => {
    const { title, text, tone } = inWords(event, 240);
    const link = event.run
      ? h(
          "a.whole",
          { href: runAddress(event.run, { event: event.position }), "data-key": event.position },
          title,
        )
      : title;
    return [
      time(event.time),
      h(`b.toned.${tone}`, link),
      text,
      event.run ? event.run.slice(0, 8) : "outside",
    ];
  };
  const reader = (run) => [
    h("a.whole", { href: runAddress(run.id), "data-key": run.id }, run.agent),
    h("span.id", run.id),
    badge(run.status),
    time(run.started),
  ];
  return [
    h(
      ".actions",
      h("h1", "Memory"),
      h("span.id.muted", memory.id),
      badge(status, isCurrent ? "good" : "bad"),
    ),
    h(
      ".card.stack",
      section("When", h("p.prose", memory.situation)),
      section("Then", h("p.prose", memory.lesson)),
      facts({
        Agent: memory.agent,
        Scope: scopeOf(memory),
        Task: task,
        Tags: tags.join(", "),
        "Times learned": memory.times,
        Facts: Object.keys(memory.facts).length > 0 && JSON.stringify(memory.facts),
        Corrects: corrects.length > 0 && corrects.map((id) => [entryLink(id), " "]),
        "Corrected by": status === "corrected" && note && entryLink(note),
        [isCurrent ? "Has the same lesson" : "Still recalled, with this lesson"]:
          twins.length > 0 && twins.map((id) => [entryLink(id), " "]),
        "Retracted because": status === "retracted" && note,
      }),
      isCurrent &&
        h(
          ".actions",
          button("Correct", () => correct(view, memory)),
          button("Retract", () => retract(view, memory, twins)),
        ),
    ),
    section(
      moreSources ? `Learned from, the last ${times} times` : "Learned from",
      moreSources,
      table(["Time|snug", "Event|snug", "|wide", "Run|snug.id"], sources.map(source)),
    ),
    section(
      moreReaders ? `Recalled by, the latest ${recalls}` : "Recalled by",
      moreReaders,
      recalled_by.length
        ? table(["Agent", "Run", "Status", "Started|number"], recalled_by.map(reader))
        : h("p.muted", "No run yet."),
    ),
  ];
}

function correct(view, memory) {
  const lesson = h("textarea", { rows: 5, required: true });
  lesson.value = memory.lesson;
  dialog("Correct this memory", field("What it should say", lesson), "Correct", async () => {
    location.hash = `#/memory/${(await view.post(`memory/${memory.id}/correct`, { lesson: lesson.value })).id}`;
  });
}

function retract(view, memory, twins) {
  const [reason, all] = [h("input"), h("input", { type: "checkbox" })];
  const others = twins.length === 1 ? "the other entry" : `the ${twins.length} other entries`;
  const content = [
    field("Reason (optional)", reason, "This entry is not recalled again. Its history stays."),
    twins.length > 0 && [
      h(
        "p.toned.warn",
        "The same lesson will still be recalled from ",
        twins.map((id) => [entryLink(id), " "]),
      ),
      h("label.option", all, h("span", `Also retract ${others} with the same lesson`)),
    ],
  ];
  dialog("Retract this memory", content, "Retract", () =>
    view.post(`memory/${memory.id}/retract`, { reason: reason.value, twins: all.checked }),
  );
}
