// The exact request of one model call.
import { fill, h } from "../kit/dom.js";
import { count } from "../kit/format.js";
import { button } from "../kit/forms.js";
import { attachmentsIn, block, section } from "../kit/widgets.js";

const LATEST_MESSAGES = 20;
const SETTLE_MS = 60;
const TONES = { system: "plain", user: "accent", assistant: "model", tool: "tool" };

function message({ role, text, calls = [], attachments }) {
  const asked = calls.map((call) => `${call.name} ${call.arguments}`);
  return h(
    `.message.stack.tight.${TONES[role]}`,
    h("b.toned", role),
    [text, ...asked].filter(Boolean).map(block),
    attachmentsIn(attachments ?? []),
  );
}

function conversation(messages) {
  const earlier = messages.slice(0, -LATEST_MESSAGES);
  const more = h(
    ".stack",
    earlier.length > 0 &&
      button(
        `Show ${count(earlier.length, "earlier message")}`,
        () => fill(more, earlier.map(message)),
        "small",
      ),
  );
  return [more, messages.slice(-LATEST_MESSAGES).map(message)];
}

function draw({ instructions, messages, tools, withheld, settings, output, sparks }, whyWithheld) {
  const folded = (title, value) => h("details", h("summary", title), block(value));
  const settled = Object.keys(settings).length > 0 && folded("Settings", settings);
  return [
    withheld.length > 0 && section("Withheld by the gate", withheld.map(whyWithheld)),
    section(
      "Prompt",
      h(
        ".stack",
        instructions && message({ role: "system", text: instructions }),
        conversation(messages),
      ),
    ),
    tools.length > 0 &&
      section(
        "Tools offered",
        tools.map((tool) => folded(tool.name, tool)),
      ),
    (settled || output || sparks.length > 0) &&
      section(
        "Also sent",
        settled,
        output && folded("The output's schema", output),
        sparks.length > 0 && h("p", `Sparks: ${sparks.join(" + ")}`),
      ),
  ];
}

export function promptOf(view, position, whyWithheld) {
  const element = h(".stack", { style: { gap: "inherit" } }, h("p.muted", "Reading the prompt…"));
  // A key held down passes many calls, and only the last is worth putting together.
  setTimeout(async () => {
    if (!element.isConnected) return;
    try {
      fill(element, draw(await view.get(`events/${position}/prompt`), whyWithheld));
    } catch (error) {
      fill(element, h("p.error", error.message));
    }
  }, SETTLE_MS);
  return element;
}
