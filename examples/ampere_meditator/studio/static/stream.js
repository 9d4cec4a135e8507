// One mind: its journal from the log, the words that are forming now, and a way to speak to it.
import { Feed, fill, form, format, h, keepDraft, runLink } from "../../static/kit.js";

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

// Oldest first. A thought takes the words that led into it, and one with none is left out.
function entries(lines) {
  let lead = "";
  return lines.flatMap((line) => {
    const { kind, text } = line;
    if (kind === "opener" || kind === "bridge") lead += text;
    if (kind !== "thought") return KINDS[kind] ? [line] : [];
    const thought = { ...line, lead };
    lead = "";
    return text.trim() ? [thought] : [];
  });
}

function folded(text) {
  const line = format.brief(text, FOLDED_LENGTH);
  return line.length < FOLDED_LENGTH ? line : line.replace(/ \S{0,30}…$/, "…");
}

function entry({ kind, text, time, burst, run, lead }, isFolded) {
  const [label, tone] = KINDS[kind];
  let words = text.trim().replace(/^> ⟂ |^\(aloud\) /, "");
  if (kind === "perceived") words = words.replaceAll("\n> ", "\n");
  if (kind === "thought") {
    const whole = [h("span.muted", lead), lead ? text : words];
    const where = [" ", h("span.muted", `#${burst} `), runLink(run)];
    words = [isFolded ? folded(lead + text) : whole, where];
  }
  const picture =
    kind === "picture" && h("img.picture", { src: `api/attachments/${run}`, alt: "" });
  return h(
    ".thought",
    h("time", format.time(time)),
    h(`b.toned.clipped.${tone}`, label),
    h("span.prose", words, picture),
  );
}

const outline = ({ tag, name, children }) =>
  h(
    "li",
    h("code", tag),
    name && ` ${name}`,
    children.length > 0 && h("ul", children.map(outline)),
  );

// The words that are forming now. `connect` opens the socket, if it is not open.
function liveWords(mind, steadily, onStructure) {
  const [thinking, speaking] = [0, 1].map(() => h("p.prose.typing", { hidden: true }));
  let socket;
  let prefix = "";

  // Words are added, and not redrawn, so that a selection in them stays.
  function grow(element, more) {
    steadily(() => {
      if (more === null) fill(element);
      else
        element.append(
          h("span", element.hidden ? [element === speaking && "🗣 ", more.trimStart()] : more),
        );
      element.hidden = !element.textContent.trim();
    });
  }

  function onmessage(message) {
    const { type, data } = JSON.parse(message.data);
    if (data.member) return;
    if (type === "structure") onStructure(data.tree);
    else if (type === "speech_fragment") grow(speaking, data.content);
    else if (type === "thought_fragment" && data.content !== prefix) grow(thinking, data.content);
    else if (type === "status" && data.state === "idle") grow(thinking, null);
    else if (data.kind === "frame") prefix = data.prefix;
    else if (data.kind === "speaking" && !data.speaking) grow(speaking, null);
  }

  function onclose() {
    grow(thinking, null);
    grow(speaking, null);
  }

  function connect() {
    if (socket && socket.readyState !== WebSocket.CLOSED) return;
    const address = new URL(`api/studio/socket?mind=${encodeURIComponent(mind)}`, location);
    address.protocol = address.protocol.replace("http", "ws");
    socket = Object.assign(new WebSocket(address), { onmessage, onclose });
  }

  const element = h(".stack.older", thinking, speaking);
  return { element, connect, close: () => socket?.close() };
}

export function streamOf(view, mind) {
  const life = new AbortController();
  const [holder, trouble, parts] = [h("div"), h(".stack"), h("details", { hidden: true })];
  let feed;
  const live = liveWords(
    mind,
    (change) => feed.steadily(change),
    (tree) => {
      fill(parts, h("summary", "Components"), h("ul", outline(tree))).hidden = false;
    },
  );
  const fold = h("input", { type: "checkbox", onchange: startAgain });

  function startFeed() {
    feed = new Feed({
      label: `The stream of ${mind}`,
      oldestFirst: true,
      footer: live.element,
      async load(before) {
        const { lines, more } = await view.get("studio/journal", { mind, before });
        // A page begins with a whole burst, or a thought would lose the words that led into it.
        const second = lines.findIndex(({ burst }) => burst !== lines[0].burst);
        const whole = more && second > 0 ? lines.slice(second) : lines;
        return { items: entries(whole).reverse(), before: more && whole[0].number };
      },
      draw: (line) => entry(line, fold.checked),
    });
    fill(holder, feed.element);
  }

  function startAgain() {
    startFeed();
    refresh();
  }

  startFeed();
  const refresh = view.keepFresh(trouble, NEWS, () => feed.refresh().then(() => null), life.signal);
  const words = h("input", {
    "aria-label": "Message",
    placeholder: `Speak to ${mind}`,
    style: { flex: 1 },
  });
  async function say() {
    await view.post("studio/say", { mind, text: words.value });
    words.value = "";
    dropDraft();
  }
  const speak = form(say, h(".actions", words, h("button.primary", "Say")));
  const dropDraft = keepDraft(speak, `speak to ${mind}`);
  const heading = h(".actions", h("h2", mind), h("label.option", fold, "Fold thoughts"));
  return {
    element: [heading, holder, trouble, speak, parts],
    connect: (isAwake) => isAwake && live.connect(),
    close() {
      life.abort();
      live.close();
    },
  };
}
