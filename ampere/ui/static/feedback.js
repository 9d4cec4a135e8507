// Says whether a run's answer was good, and if not, what it should have been.
import { parse } from "./kit/api.js";
import { fill, h } from "./kit/dom.js";
import { dialog, field } from "./kit/forms.js";

export const feedbackTone = (score) => (score > 0.5 ? "good" : score < 0.5 ? "bad" : "plain");

function expectedIn(text) {
  if (!text.trim().startsWith("{")) return text.trim() || undefined;
  try {
    return parse(text);
  } catch {
    throw new Error("The right answer begins like JSON, but is not valid JSON.");
  }
}

export function feedbackControl(view, run) {
  const root = h("span.actions", { role: "group", "aria-label": "Feedback" });
  const path = `runs/${run}/feedback`;
  async function give(verdict) {
    await view.post(path, verdict);
    draw(verdict);
  }
  function askWhy(given) {
    const [comment, expected] = [h("input"), h("textarea", { rows: 4 })];
    comment.value = given?.comment ?? "";
    const right = given?.expected ?? "";
    expected.value = typeof right === "string" ? right : JSON.stringify(right);
    const hint = "The agent remembers it in place of its own answer. Text, or JSON for an event.";
    const fields = [
      h("input", { type: "hidden", value: run }), // so that each run has a draft of its own
      field("Why (optional)", comment),
      field("The right answer (optional)", expected, hint),
    ];
    dialog("What was wrong?", fields, "Send", () =>
      give({ score: 0, comment: comment.value, expected: expectedIn(expected.value) }),
    );
  }
  function draw(given) {
    const choice = (label, tone, onclick) => {
      const isChosen = Boolean(given) && feedbackTone(given.score) === tone;
      const attributes = {
        type: "button",
        "aria-pressed": String(isChosen),
        "data-key": label,
        onclick,
      };
      return h(`button.small.${isChosen ? `primary.${tone}` : "plain"}`, attributes, label);
    };
    const good = () =>
      give({ score: 1 }).catch((error) => root.append(h("span.error", error.message)));
    fill(
      root,
      choice("Good", "good", good),
      choice("Bad", "bad", () => askWhy(given)),
      given?.comment && h("span.muted", given.comment),
    );
  }
  view.get(path).then(
    ({ feedback }) => draw(feedback),
    () => {},
  );
  return root;
}
