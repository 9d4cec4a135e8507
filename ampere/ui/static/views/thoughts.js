// What every agent is thinking and doing, newest first.
import { search } from "../kit/api.js";
import { fill, h } from "../kit/dom.js";
import { clock } from "../kit/format.js";
import { agentFilter, button } from "../kit/forms.js";
import { empty, runAddress } from "../kit/widgets.js";
import { builtin, inWords } from "../wording.js";

const TYPES = [
  ...[
    "RunStarted",
    "RunCompleted",
    "RunFailed",
    "RunCancelled",
    "ModelReplied",
    "ModelFailed",
    "ModelRetried",
  ],
  ...["ToolCalled", "ToolFinished", "PermissionDenied", "QuestionAsked", "QuestionClosed"],
  ...["KnowledgeRecalled", "KnowledgeStored", "KnowledgeContradicted"],
];
const LOOK_BACK = 1500;
const KEPT = 300;
const LONGEST = 1200;

function line(about, { title, text, tone }, typing) {
  const href =
    about.run &&
    runAddress(about.run, about.position ? { event: about.position } : { call: about.call });
  return h(
    "a.thought",
    { href, "data-key": about.position ?? about.run },
    h("time", clock(about.time ?? Date.now())),
    h(
      "span.clipped",
      { title: `Run ${about.run}, ${about.call ?? "as a whole"}` },
      about.agent,
      h("span.id.muted", ` ${about.run?.slice(0, 4) ?? ""}`),
    ),
    h(`span.prose.${typing ? "typing" : ""}`, h(`b.toned.${tone}`, title), " ", text),
  );
}

export default function (view) {
  const list = h(".card.flush", { role: "log", "aria-live": "off", hidden: true });
  const quiet = empty(
    "All is quiet",
    "Thoughts appear here as agents work. They come word by word when the agent runs in the process that serves this page:",
    "ampere ui APP",
  );
  const forming = new Map();
  const ended = new Set();
  let held = null;

  function show(element, instead) {
    quiet.hidden = true;
    list.hidden = false;
    if (instead?.isConnected) instead.replaceWith(element);
    else list.prepend(element);
    if (list.childElementCount > KEPT) list.lastChild.remove();
  }

  function onEvent(event) {
    if (held) return held.push(event) > KEPT && held.shift();
    const [name, call] = [builtin(event), `${event.run} ${event.call}`];
    if (name === "KnowledgeRecalled" && !event.data?.memories.length) return;
    const endsText = name.startsWith("Model");
    show(line(event, inWords(event, LONGEST)), endsText && forming.get(call));
    if (endsText) forming.delete(call);
    if (name === "ModelReplied") ended.add(call);
    if (ended.size > KEPT) ended.delete(ended.values().next().value);
  }

  function onText(piece) {
    const call = `${piece.run} ${piece.call}`;
    if (held || ended.has(call)) return;
    const element = line(
      piece,
      { title: "thinks", text: piece.text.slice(-LONGEST), tone: "model" },
      true,
    );
    show(element, forming.get(call));
    forming.set(call, element);
  }

  const pause = button("Pause", () => {
    const waiting = held;
    held = waiting ? null : [];
    waiting?.forEach(onEvent);
    fill(pause, held ? "Resume" : "Pause");
  });
  const choose = ({ agent }) => (location.hash = `#/thoughts${search({ agent })}`);
  fill(
    view.root,
    h("header", h("h1", "Thoughts"), h(".actions", agentFilter(view, choose), pause)),
    quiet,
    list,
  );
  view.follow(
    { type: TYPES, agent: view.query.agent, after: Math.max(0, view.info.position - LOOK_BACK) },
    onEvent,
    onText,
  );
}
