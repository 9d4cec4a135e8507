// What every agent is thinking and doing, newest first.
import { search } from "../kit/api.js";
import { fill, h } from "../kit/dom.js";
import { Feed } from "../kit/feed.js";
import { time } from "../kit/format.js";
import { agentFilter, button } from "../kit/forms.js";
import { empty, runAddress } from "../kit/widgets.js";
import { unattended } from "../unattended.js";
import { builtin, inWords } from "../wording.js";

const TYPES = `RunStarted RunCompleted RunFailed RunCancelled ModelReplied ModelFailed ModelRetried
  ToolCalled ToolFinished PermissionDenied QuestionAsked QuestionClosed KnowledgeRecalled
  KnowledgeStored KnowledgeContradicted`.split(/\s+/);
const REMEMBERED = 300;
const LONGEST = 1200;

function line(about, { title, text, tone }, typing) {
  const href =
    about.run &&
    runAddress(about.run, about.position ? { event: about.position } : { call: about.call });
  return h(
    "a.thought",
    { href, "data-key": about.position ?? about.run, draggable: "false" },
    h("time", time(about.time ?? Date.now())),
    h(
      "span.clipped",
      { title: `Run ${about.run}, ${about.call ?? "as a whole"}` },
      about.agent,
      h("span.id.muted", ` ${about.run?.slice(0, 4) ?? ""}`, about.fork && " fork"),
    ),
    h(`span.prose.${typing ? "typing" : ""}`, h(`b.toned.${tone}`, title), " ", text),
  );
}

const isWorthShowing = (event) =>
  builtin(event) !== "KnowledgeRecalled" || event.data?.memories.length > 0;
const numbered = (event) => ({ ...event, number: event.position });

export default async function (view) {
  const { agent } = view.query;
  const feed = new Feed({
    label: "Thoughts",
    async load(before) {
      const page = await view.get("events/latest", { type: TYPES, agent, before, clip: true });
      return { items: page.events.filter(isWorthShowing).map(numbered), before: page.before };
    },
    draw: (event) => line(event, inWords(event, LONGEST)),
  });
  const quiet = empty(
    "All is quiet",
    "Thoughts appear here as agents work. They come word by word when the agent runs in the process that serves this page:",
    "ampere ui APP",
  );
  const forming = new Map();
  const ended = new Set();
  let isPaused = false;

  function settle() {
    feed.element.hidden = feed.isEmpty;
    quiet.hidden = !feed.isEmpty;
  }

  function onEvent(event) {
    const [name, call] = [builtin(event), `${event.run} ${event.call}`];
    const typed = name.startsWith("Model") && forming.get(call);
    if (typed) forming.delete(call);
    if (name === "ModelReplied") ended.add(call);
    if (ended.size > REMEMBERED) ended.delete(ended.values().next().value);
    if (isWorthShowing(event)) feed.add(numbered(event), typed || null);
    settle();
  }

  function onText(piece) {
    const call = `${piece.run} ${piece.call}`;
    if (ended.has(call)) return;
    const words = { title: "thinks", text: piece.text.slice(-LONGEST), tone: "model" };
    const element = line(piece, words, true);
    feed.hold(element, forming.get(call));
    forming.set(call, element);
    settle();
  }

  // Pausing ends the stream, and resuming reads what has come meanwhile.
  let listening;
  async function listen() {
    const life = new AbortController();
    listening = life;
    const { position } = await view.get("info");
    await feed.refresh();
    settle();
    view.follow({ type: TYPES, agent, after: position }, onEvent, onText, life.signal);
  }
  const pause = button("Pause", () => {
    isPaused = !isPaused;
    fill(pause, isPaused ? "Resume" : "Pause");
    for (const row of forming.values()) row.remove();
    if (isPaused) listening.abort();
    else listen();
  });
  const choose = (changes) => {
    location.hash = `#/thoughts${search(changes)}`;
  };
  const notice = h(".stack");
  quiet.hidden = feed.element.hidden = true;
  fill(
    view.root,
    h("header", h("h1", "Thoughts"), h(".actions", agentFilter(view, choose), pause)),
    notice,
    quiet,
    feed.element,
  );
  view.poll(view.keepFresh(notice, ["RunResumed"], () => unattended(view, { agent })));
  await listen();
}
