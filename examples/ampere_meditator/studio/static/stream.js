// One mind: its journal from the log, the words that are forming now, and a way to speak to it.
import { fill, form, format, h, runLink } from "../../static/kit.js";

const NEWS = "BurstDue Thought Spoke Reported Pictured Told Closed JobBegan Woke Slept"
  .split(" ")
  .map((name) => `meditator.${name}`);
const KINDS = {
  thought: ["thinks", "model"],
  perceived: ["perceives", "warn"],
  told: ["is told", "warn"],
  speech: ["says", "good"],
  answer: ["answers", "good"],
  backstage: ["backstage", "plain"],
  job: ["starts a job", "tool"],
  picture: ["pictures", "tool"],
  cleared: ["clears its tail", "bad"],
  session: ["", "plain"],
};
const FOLDED_LENGTH = 90;

function entries(lines, folded) {
  let lead = "";
  return lines.flatMap(({ kind, text, time, burst, run }) => {
    if (kind === "opener" || kind === "bridge") lead += text;
    if (!KINDS[kind]) return [];
    const [label, tone] = KINDS[kind];
    let words = text.trim().replace(/^> ⟂ |^\(aloud\) /, "");
    if (kind === "perceived") words = words.replaceAll("\n> ", "\n");
    if (kind === "thought") {
      words = folded
        ? format.brief(lead + text, FOLDED_LENGTH)
        : [h("span.muted", lead), lead ? text : words];
      words = [words, " ", h("span.muted", `#${burst} `), runLink(run)];
      lead = "";
    }
    const picture =
      kind === "picture" && h("img.picture", { src: `api/attachments/${run}`, alt: "" });
    return h(
      ".thought",
      h("time", format.clock(time)),
      h(`b.toned.clipped.${tone}`, label),
      h("span.prose", words, picture),
    );
  });
}

const outline = ({ tag, name, children }) =>
  h(
    "li",
    h("code", tag),
    name && ` ${name}`,
    children.length > 0 && h("ul", children.map(outline)),
  );

export function streamOf(view, mind) {
  const life = new AbortController();
  const style = { maxHeight: "46vh", overflowY: "auto" };
  const journal = h("div");
  const [thinking, speaking] = [0, 1].map(() => h("p.prose.typing", { hidden: true }));
  const forming = h(".stack", { style: { padding: "8px 16px" } }, thinking, speaking);
  const log = h(".card.flush", { role: "log", "aria-live": "off", tabindex: 0, style });
  const parts = h("ul");
  const fold = h("input", { type: "checkbox", onchange: () => load() });
  const words = h("input", {
    "aria-label": "Message",
    placeholder: `Speak to ${mind}`,
    style: { flex: 1 },
  });

  // The end stays in view, unless the reader has scrolled away from it.
  function changing(change) {
    const follows = log.scrollTop + log.clientHeight > log.scrollHeight - 40;
    change();
    if (follows) log.scrollTop = log.scrollHeight;
  }

  let loading = null;
  let stale = false;
  function load() {
    stale = true;
    loading ??= (async () => {
      while (stale && !life.signal.aborted) {
        stale = false;
        const { lines } = await view.get("studio/journal", { mind }).catch(() => ({}));
        if (lines) changing(() => fill(journal, entries(lines, fold.checked)));
        await new Promise((resume) => setTimeout(resume, 100));
      }
      loading = null;
    })();
  }

  const texts = new Map();
  function grow(element, more) {
    texts.set(element, more === null ? "" : (texts.get(element) ?? "") + more);
    const text = texts.get(element).trim();
    changing(() => (fill(element, element === speaking && "🗣 ", text).hidden = !text));
  }

  const address = new URL(`api/studio/socket?mind=${encodeURIComponent(mind)}`, location);
  address.protocol = address.protocol.replace("http", "ws");
  const socket = new WebSocket(address);
  let prefix = "";
  socket.onmessage = (message) => {
    const { type, data } = JSON.parse(message.data);
    if (data.member) return;
    if (type === "structure") fill(parts, outline(data.tree));
    else if (type === "speech_fragment") grow(speaking, data.content);
    else if (type === "thought_fragment" && data.content !== prefix) grow(thinking, data.content);
    else if (type === "status" && data.state === "idle") grow(thinking, null);
    else if (data.kind === "frame") prefix = data.prefix;
    else if (data.kind === "speaking" && !data.speaking) grow(speaking, null);
  };
  socket.onclose = () => [thinking, speaking].forEach((element) => grow(element, null));

  view.follow({ type: NEWS }, ({ data }) => data?.mind === mind && load(), null, life.signal);
  load();
  log.append(journal, forming);
  const speak = form(
    async () => {
      await view.post("studio/say", { mind, text: words.value });
      words.value = "";
    },
    h(".actions", words, h("button.primary", "Say"), h("label.option", fold, "Fold thoughts")),
  );
  return {
    element: [h("h2", mind), log, speak, h("details", h("summary", "Components"), parts)],
    close: () => (life.abort(), socket.close()),
  };
}
