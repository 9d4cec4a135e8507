// One reply: its text and tools as they come, its questions, and the way to its trace.
import { feedbackControl } from "../feedback.js";
import { parse, search } from "../kit/api.js";
import { fill, h } from "../kit/dom.js";
import { brief } from "../kit/format.js";
import { button } from "../kit/forms.js";
import { badge, block, runAddress, section } from "../kit/widgets.js";
import { questionList } from "../questions.js";
import { markdown } from "./markdown.js";

const TONES = { ok: "good", denied: "warn", skipped: "plain" };
const RETRY_MS = 1000;

function readable(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

// Resolves when the reply first ends or waits. It is read anew whenever its run goes on.
export function showReply(view, agent, message, root) {
  const [body, asked, footer] = [h(".stack"), h(".stack"), h(".actions.muted")];
  const showQuestions = questionList(view, asked);
  const parts = new Map();
  fill(root, body, asked, footer);

  function part(id, tag) {
    if (!parts.has(id)) parts.set(id, body.appendChild(h(tag)));
    return parts.get(id);
  }
  function stand(run, ...children) {
    fill(footer, children, h("a", { href: runAddress(run) }, "Trace"));
  }
  function going(text = "") {
    const stop = () => view.post(`runs/${message.run}/cancel`).catch((e) => going(e.message));
    stand(message.run, h("span.typing", text), button("Stop", stop, "quiet.small"));
  }
  const draw = {
    Delta({ id, is_reasoning, markdown: tokens }) {
      const summary = is_reasoning && h("summary", "Reasoning");
      fill(part(id, is_reasoning ? "details.muted" : "div"), summary, markdown(tokens));
    },
    Void: ({ id }) => fill(part(id, "div")),
    ToolCall({ id, name, arguments: given }) {
      if (parts.has(id)) return;
      const summary = h("summary", h("b", name), h("code", brief(given, 70)), h("span"));
      fill(
        part(id, "details.use"),
        summary,
        section("Arguments", block(readable(given))),
        h("div"),
      );
    },
    ToolResult({ id, status, value }) {
      const use = parts.get(id);
      fill(use.firstChild.lastChild, badge(status, TONES[status] ?? "bad"));
      fill(use.lastChild, section("Result", block(value)));
    },
    Waiting: ({ text }) => going(text),
    Error: ({ text }) => stand(message.run, h("span.error", text)),
  };

  let stopped;
  function end({ run, status, reason, questions }, position) {
    showQuestions(questions);
    stand(
      run,
      status !== "completed" && badge(status),
      reason && h("span.error", reason),
      status !== "waiting" && feedbackControl(view, run),
    );
    stopped();
    if (status !== "waiting") return;
    const woken = new AbortController();
    const again = ({ run: its }) => {
      if (its !== run || woken.signal.aborted) return;
      woken.abort();
      read();
    };
    const type = ["RunResumed", "RunCancelled"];
    view.follow({ type, run, after: position }, again, undefined, woken.signal);
  }
  function read() {
    if (view.signal.aborted) return;
    showQuestions([]);
    going();
    const source = new EventSource(`api/chat/reply${search({ agent, message: message.id })}`);
    view.signal.addEventListener("abort", () => source.close());
    source.onmessage = ({ data }) => {
      const item = parse(data);
      if (item.type !== "End") return draw[item.type](item);
      source.close();
      end(item, item.position);
    };
    source.onerror = () => {
      source.close();
      setTimeout(read, RETRY_MS);
    };
  }
  return new Promise((resolve) => {
    stopped = resolve;
    read();
  });
}
