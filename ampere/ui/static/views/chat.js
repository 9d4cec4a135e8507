// Talk to an agent. A thread is on the log, so the page can be reloaded at any moment.
import { showReply } from "../chat/reply.js";
import { fill, h } from "../kit/dom.js";
import { brief } from "../kit/format.js";
import { button, form, select } from "../kit/forms.js";
import { empty } from "../kit/widgets.js";

const RECENT_MESSAGES = 200;

const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

function open(query) {
  location.hash = `#/chat?${new URLSearchParams(query)}`;
}

async function threadPicker(view, agent, thread) {
  const [titles, picker] = [new Map([[thread, "New thread"]]), h("span.actions")];
  async function load(before) {
    const { messages, more } = await view.get("chat", { agent, before, limit: RECENT_MESSAGES });
    for (const message of messages) titles.set(message.thread, brief(message.text, 40));
    return fill(
      picker,
      select("Thread", titles, thread, (chosen) => open({ agent, thread: chosen })),
      more && button("Older threads", () => load(messages.at(-1).position), "quiet"),
    );
  }
  return load();
}

// What is typed is kept until it has been sent, also across pages.
function composer(view, agent, thread, onSent) {
  const draft = `ampere.draft.${agent}.${thread}`;
  let id = newId();
  const input = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    placeholder: `Message ${agent}`,
    oninput: () => sessionStorage.setItem(draft, input.value),
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      input.form.requestSubmit();
    },
  });
  input.value = sessionStorage.getItem(draft) ?? "";
  async function send() {
    const text = input.value;
    if (!text.trim()) return;
    const message = await view.post("chat", { agent, thread, id, text });
    id = newId();
    if (input.value.startsWith(text)) input.value = input.value.slice(text.length);
    sessionStorage.setItem(draft, input.value);
    onSent(message);
  }
  return form(send, h(".composer", input, h("button.primary", "Send")));
}

export default async function (view) {
  const agents = view.info.chats;
  view.root.classList.add("narrow", "chat");
  if (agents.length === 0) {
    const advice = "Start the UI with an app that has an agent which takes UserMessage.";
    const nobody = empty("No agent to talk to", advice, "ampere ui APP");
    fill(view.root, h("header", h("h1", "Chat")), nobody);
    return;
  }
  const last = JSON.parse(sessionStorage.getItem("ampere.chat") ?? "{}");
  const wanted = view.query.agent || view.query.thread ? view.query : last;
  const agent = agents.includes(wanted.agent) ? wanted.agent : agents[0];
  const thread = wanted.thread || newId();
  view.remember({ agent, thread });
  sessionStorage.setItem("ampere.chat", JSON.stringify({ agent, thread }));

  const [turns, picker] = [h(".turns", { role: "log" }), h("span")];
  const earlier = button("Earlier messages", () => load(oldest()), "quiet");
  const notice = h(
    "p.card.toned.warn",
    { hidden: true },
    `No process is executing ${agent}, so no reply will come. To start one: `,
    h("code", "ampere ui APP"),
  );
  const positions = new Set();
  const oldest = () => Math.min(...positions);

  function add(message) {
    const { position, text } = message;
    if (positions.has(position)) return null;
    positions.add(position);
    const reply = h(".reply");
    const turn = Object.assign(h("article.turn", h("p.said.prose", text), reply), { position });
    turns.insertBefore(turn, [...turns.children].find((it) => it.position > position) ?? null);
    return showReply(view, agent, message, reply);
  }
  async function load(before) {
    const { messages, more, unattended } = await view.get("chat", { agent, thread, before });
    const reached = messages.at(-1)?.position ?? 0;
    const hasGap = more && reached > oldest() && !positions.has(reached);
    notice.hidden = !unattended;
    if (reached <= oldest()) {
      if (!more && document.activeElement === earlier) scroller.focus({ preventScroll: true });
      earlier.hidden = !more;
    }
    // One reply at a time, since a browser allows a host only six connections.
    for (const message of messages)
      await Promise.race([add(message), new Promise((done) => setTimeout(done, 300))]);
    if (hasGap) await load(reached);
  }
  async function drawPicker() {
    fill(picker, await threadPicker(view, agent, thread));
  }
  const box = composer(view, agent, thread, (message) => {
    add(message);
    scroller.scrollTop = 0;
    if (turns.children.length === 1) drawPicker().catch(() => {});
  });
  earlier.hidden = true;
  const scroller = h(".scroller", { tabindex: 0 }, h(".stack", earlier, turns));
  const names = agents.map((name) => [name, name]);
  const choices = h(
    ".actions",
    select("Agent", names, agent, (chosen) => open({ agent: chosen })),
    picker,
    button("New thread", () => open({ agent })),
  );
  fill(view.root, h("header", h("h1", "Chat"), choices), scroller, notice, box);
  box.querySelector("textarea").focus();
  await Promise.all([drawPicker(), load()]);
  // For what is said in another tab, and for a process that comes or goes.
  view.poll(() => load().catch(() => {}));
}
