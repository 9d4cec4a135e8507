// The four surfaces as forms. The server checks every answer, and has the last word.
import { argumentEditor, nameField } from "./approvals.js";
import { h } from "./kit/dom.js";
import { time } from "./kit/format.js";
import { field, form } from "./kit/forms.js";
import { badge, block, facts, runLink } from "./kit/widgets.js";

const TONES = { warning: "warn", destructive: "bad" };

const asOption = (option) => (typeof option === "string" ? { id: option, enabled: true } : option);
const action = (label, value, classes = "", more = {}) =>
  Object.assign(h(`button.${classes}`, more, label), { answer: value });

// As a datetime-local input takes it.
function localTime(moment) {
  const date = new Date(moment);
  return new Date(date - 60e3 * date.getTimezoneOffset()).toISOString().slice(0, 16);
}

// Each of these returns its elements, and a function that reads its value.

function options(name, given, least, most, legend, chosen = []) {
  const type = most > 1 || least === 0 ? "checkbox" : "radio";
  const all = given.map(asOption);
  const inputs = all.map(({ id, enabled }) =>
    h("input", { type, name, disabled: !enabled, checked: chosen.includes(id) }),
  );
  const hint =
    type === "checkbox" &&
    h("small", least === most ? `Choose ${least}` : `Choose ${least} to ${most}`);
  const labels = all.map((option, index) =>
    h("label.option", inputs[index], option.label || option.id),
  );
  const read = () => all.filter((_, index) => inputs[index].checked).map((option) => option.id);
  return [h("fieldset.field", legend && h("legend", legend), labels, hint), read];
}

function formField(spec) {
  const label =
    (spec.label || spec.name) + (spec.required || spec.kind === "toggle" ? "" : " (optional)");
  if (spec.kind === "selection") {
    const [element, read] = options(
      spec.name,
      spec.options,
      spec.required ? spec.min : 0,
      spec.max,
      label,
      [spec.default].flat(),
    );
    return [element, () => (read().length || spec.required ? read() : null)];
  }
  const input = h("input", {
    required: spec.required,
    ...{
      text: { minlength: spec.min_length, maxlength: spec.max_length },
      secret: { type: "password", autocomplete: "new-password" },
      number: { type: "number", min: spec.min, max: spec.max, step: spec.integer ? 1 : "any" },
      toggle: { type: "checkbox", checked: spec.default === true },
      datetime: { type: "datetime-local" },
    }[spec.kind],
  });
  if (spec.default != null && spec.kind !== "toggle")
    input.value = spec.kind === "datetime" ? localTime(spec.default) : spec.default;
  if (spec.kind === "toggle") return [h("label.option", input, label), () => input.checked];
  const hint = [
    spec.pattern && `Must match ${spec.pattern}`,
    spec.earliest && `From ${time(spec.earliest)}`,
    spec.latest && `Until ${time(spec.latest)}`,
    spec.kind === "secret" &&
      "It is never stored. If another process runs the agent, give env:NAME.",
  ];
  const read = () =>
    spec.kind === "datetime" && input.value ? new Date(input.value).toISOString() : input.value;
  return [field(label, input, hint.filter(Boolean).join(". ")), read];
}

function slot({ kind, text, label }) {
  if (kind === "heading") return h("h3", text);
  if (kind === "key_value") return facts({ [label]: text });
  if (kind === "code") return block(text);
  if (kind !== "image") return h("p.prose", text);
  if (text.startsWith("data:image/")) return h("img.picture", { src: text, alt: label });
  // Fetching it unasked would tell whoever chose the address that it was read, and by whom.
  const link =
    /^https?:\/\//.test(text) && h("a", { href: text, target: "_blank", rel: "noreferrer" }, text);
  return h("p.muted", "Image: ", link || text);
}

const SURFACES = {
  confirmation: (surface) => ({
    note: "Reason (optional)",
    buttons: [
      action("Yes", true, `primary.${surface.severity === "destructive" ? "bad" : "accent"}`),
      action("No", false),
    ],
  }),
  choice(surface) {
    const [body, read] = options("choice", surface.options, surface.min, surface.max);
    return {
      body,
      read,
      note: noteFor(surface.options),
      buttons: action("Answer", null, "primary.accent"),
    };
  },
  form(surface) {
    const fields = surface.fields.map(formField);
    const read = () =>
      Object.fromEntries(surface.fields.map(({ name }, index) => [name, fields[index][1]()]));
    return {
      body: fields.map(([element]) => element),
      read,
      buttons: action("Answer", null, "primary.accent"),
    };
  },
  card: (surface) => ({
    body: surface.slots.map(slot),
    note: noteFor(surface.actions),
    buttons: surface.actions
      .map(asOption)
      .map((o) => action(o.label || o.id, o.id, "", { disabled: !o.enabled })),
  }),
};

function noteFor(given) {
  const needing = given.map(asOption).filter((option) => option.needs_text);
  return (
    needing.length > 0 &&
    `Text for “${needing.map((option) => option.label || option.id).join("” or “")}”`
  );
}

function questionCard(view, question) {
  const { id, run, agent, surface, deadline, tenant, description } = question;
  const name = question.tool && nameField(question, view.info.caller);
  const editor = question.tool && argumentEditor(question);
  const { body, read, note, buttons } = SURFACES[surface.kind](surface);
  // Enter would press the first button, and so turn a reason for saying no into a yes.
  const onkeydown = (event) =>
    event.key === "Enter" && !read && event.target.matches("input") && event.preventDefault();
  const text = h("input");
  const dismiss = h("button.quiet", { formnovalidate: true }, "Dismiss");
  const heading = h(".actions", h("h2", surface.title));
  async function submit(pressed) {
    const said = { text: text.value, by: name?.read() };
    if (pressed === dismiss) await view.post(`inbox/${id}/dismiss`, said);
    else {
      const value = read ? read() : pressed.answer;
      const changes = value === true ? editor?.read() : undefined;
      await view.post(`inbox/${id}/answer`, { ...said, value, arguments: changes });
    }
    close(pressed === dismiss ? "dismissed" : "answered");
  }
  // It keeps its place, so that a second click cannot land on the next question.
  function close(how) {
    if (!card.inert) heading.append(badge(how, "plain"));
    card.inert = true;
    for (const secret of card.querySelectorAll("[type=password]")) secret.value = "";
  }
  const card = h(
    `article.card.asked.${TONES[surface.severity] ?? "accent"}`,
    { "aria-label": surface.title, onkeydown },
    form(
      submit,
      h(
        "div",
        heading,
        h(
          "p.muted",
          `${agent} asks, in run `,
          runLink(run),
          tenant && `, for ${tenant}`,
          deadline && `, until ${time(deadline)}`,
        ),
      ),
      description && h("p.prose", description),
      surface.details &&
        (/^[[{]/.test(surface.details) ? block(surface.details) : h("p.prose", surface.details)),
      body,
      editor?.element,
      note && field(note, text),
      name?.element,
      h(".actions", buttons, dismiss),
    ),
  );
  return { card, close };
}

// Shows the open questions in `element`, and leaves alone whatever is being typed into them.
export function questionList(view, element, { keepClosed }) {
  const shown = new Map();
  return (questions) => {
    const open = new Set(questions.map(({ id }) => id));
    for (const [id, { card, close }] of shown) {
      if (!open.has(id)) keepClosed || open.size ? close("closed") : card.remove();
    }
    for (const question of questions.filter(({ id }) => !shown.has(id))) {
      shown.set(question.id, questionCard(view, question));
      element.append(shown.get(question.id).card);
    }
  };
}
