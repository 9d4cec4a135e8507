// The live stream of thoughts, under charts of the supervisor's scores and trust.
import { badge, empty, figures, fill, format, h, lineChart } from "../../static/kit.js";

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

const fixed = (value) => value.toFixed(2);

function charts(reviews) {
  if (reviews.length === 0)
    return h(
      "p.muted",
      "Scores and trust appear here after the first review. Start with --supervise.",
    );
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
  return h(
    ".columns",
    lineChart({
      ...shared,
      title: "Scores",
      series: SCORES.map((name) => ({ name, values: reviews.map(({ scores }) => scores[name]) })),
    }),
    lineChart({
      ...shared,
      title: "Trust",
      series: [{ name: "trust", values: reviews.map(({ trust }) => trust) }],
    }),
  );
}

function line({ timestamp, type, content, metadata }, qualities) {
  const { thought_number: number, step, failed } = metadata;
  const quality = qualities[number];
  return h(
    ".thought",
    h("time", format.clock(timestamp)),
    h(
      `b.toned.clipped.${failed ? "bad" : TONES[type]}`,
      number ? `thought ${number}` : (step ?? (failed ? "failed" : type)),
    ),
    h(
      "span.prose",
      content,
      quality !== undefined && [
        " ",
        badge(fixed(quality), quality >= 0.6 ? "good" : quality >= 0.35 ? "warn" : "bad"),
      ],
    ),
  );
}

export default function (view) {
  const [top, stream, forming] = [
    h(".stack"),
    h(".stack"),
    h("p.card.prose.typing", { hidden: true }),
  ];
  fill(view.root, h("header", h("h1", "Amplifier")), top, stream);
  view.keepFresh(stream, NEWS, async () => {
    const { entries, reviews, standing } = await view.get("amplifier");
    const { subject, prompt, context, temperature, interval } = standing.conditions;
    const qualities = Object.assign({}, ...reviews.map(({ thoughts }) => thoughts));
    const conditions = {
      Subject: format.brief(subject, 60),
      Prompt: prompt,
      Leads: context.length,
      Temperature: temperature,
      Interval: `${interval} s`,
      Trust: fixed(standing.trust),
    };
    fill(top, h(".card", figures(conditions)), charts(reviews));
    if (entries.length === 0) return empty("No thoughts yet", "They appear here as they form.");
    return [
      forming,
      h(
        ".card.flush",
        { role: "log", "aria-live": "off" },
        entries.map((entry) => line(entry, qualities)),
      ),
    ];
  });
  view.follow(
    { type: ["ModelReplied", "ModelFailed"] },
    () => (forming.hidden = true),
    ({ text }) => (fill(forming, text).hidden = false),
  );
}
