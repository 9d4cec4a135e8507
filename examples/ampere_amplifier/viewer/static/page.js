// The live stream of thoughts, under charts of the supervisor's scores and trust.
import {
  badge,
  empty,
  Feed,
  figures,
  fill,
  format,
  h,
  lineChart,
  select,
} from "../../static/kit.js";

const NEWS = ["Thought", "Reviewed", "Noted", "ModeOutput", "Answered", "Tried", "Began"].map(
  (name) => `amplifier.${name}`,
);
const SCORES = ["overall", "novelty", "specificity", "coherence", "engagement"];
const TONES = {
  thought: "model",
  directive: "warn",
  summary: "plain",
  mode_output: "tool",
  system: "plain",
};
const KINDS = {
  "": "All entries",
  thought: "Thoughts",
  directive: "Directives",
  summary: "Reviews",
  mode_output: "Modes and answers",
  system: "System",
};

const fixed = (value) => value.toFixed(2);

function charts(reviews, every) {
  const when = every
    ? `The supervisor looks every ${every} s, once there are three thoughts.`
    : "Start with --supervise.";
  if (reviews.length === 0)
    return h("p.muted", `Scores and trust appear here after the first review. ${when}`);
  const shared = {
    labels: reviews.map(({ through }) => `#${through}`),
    marks: reviews.map(
      ({ changes, reason }) =>
        Object.keys(changes).length > 0 && `${Object.keys(changes).join(", ")}: ${reason}`,
    ),
    markName: "a directive",
    most: 1,
    format: fixed,
  };
  const latest = reviews.length > 1 ? `, in the latest ${reviews.length} reviews` : "";
  return h(
    ".columns",
    lineChart({
      ...shared,
      title: `Scores${latest}`,
      series: SCORES.map((name) => ({ name, values: reviews.map(({ scores }) => scores[name]) })),
    }),
    lineChart({
      ...shared,
      title: "Trust",
      series: [{ name: "trust", values: reviews.map(({ trust }) => trust) }],
    }),
  );
}

function line({ timestamp, type, content, metadata, quality }) {
  const { thought_number: number, step, failed, changes, by_model: byModel } = metadata;
  const leads = changes?.context ?? [];
  return h(
    ".thought",
    h("time", format.time(timestamp)),
    h(
      `b.toned.clipped.${failed ? "bad" : TONES[type]}`,
      number ? `thought ${number}` : (step ?? (failed ? "failed" : type)),
    ),
    h(
      ".prose",
      content,
      byModel && [" ", badge("by a model", "plain")],
      quality !== undefined && [
        " ",
        badge(fixed(quality), quality >= 0.6 ? "good" : quality >= 0.35 ? "warn" : "bad"),
      ],
      leads.length > 0 &&
        h(
          "details",
          h("summary", "Its leads"),
          h(
            "ul",
            leads.map((lead) => h("li", lead)),
          ),
        ),
    ),
  );
}

function conditions({ conditions: now, trust }) {
  return figures({
    Subject: format.brief(now.subject, 60),
    Prompt: now.prompt,
    Leads: now.context.length,
    Temperature: now.temperature,
    Interval: `${now.interval} s`,
    Trust: fixed(trust),
  });
}

export default function (view) {
  const [top, forming, note] = [h(".stack"), h("p.prose"), h(".stack")];
  let latest;
  const feedOf = (type) =>
    new Feed({
      label: "Journal",
      async load(before) {
        const page = await view.get("amplifier", { before, type });
        latest = before ? latest : page;
        return { items: page.entries, before: page.more && page.entries.at(-1).number };
      },
      draw: line,
    });
  let feed = feedOf(view.query.type);
  const kinds = select("Entries", Object.entries(KINDS), view.query.type, (type) => {
    const { element } = feed;
    feed = feedOf(type);
    element.replaceWith(feed.element);
    refresh({ type });
  });
  // It keeps its height between thoughts, or the list below would jump at each.
  const box = h(".card.forming", forming);
  fill(
    view.root,
    h("header", h("h1", "Amplifier"), h(".actions", kinds)),
    top,
    box,
    feed.element,
    note,
  );

  let drawn;
  const refresh = view.keepFresh(note, NEWS, async () => {
    await feed.refresh();
    const { reviews, standing, review_every: every } = latest;
    const now = JSON.stringify([standing, every]);
    if (now !== drawn)
      feed.steadily(() => fill(top, h(".card", conditions(standing)), charts(reviews, every)));
    drawn = now;
    feed.element.hidden = feed.isEmpty;
    return feed.isEmpty && empty("Nothing here yet", "Entries appear here as they are written.");
  });

  function show(text) {
    fill(forming, text ?? "The next thought forms here.").className = text
      ? "prose typing"
      : "muted";
  }
  show(null);
  view.follow(
    { type: ["ModelReplied", "ModelFailed"] },
    () => show(null),
    ({ text }) => show(text),
  );
}
