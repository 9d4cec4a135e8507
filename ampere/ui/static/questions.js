// The four surfaces as forms. The server checks every answer, and has the last word.
import { argumentEditor, argumentRows, nameField } from "./approvals.js";
import { asOption, formField, options } from "./fields.js";
import { fill, h } from "./kit/dom.js";
import { keepDraft } from "./kit/drafts.js";
import { time } from "./kit/format.js";
import { field, form } from "./kit/forms.js";
import { badge, block, facts, runLink } from "./kit/widgets.js";

const TONES = { warning: "warn", destructive: "bad" };
const ENDINGS = {
  dismissed: "Dismissed",
  timed_out: "Timed out",
  superseded: "Overtaken by a new message",
  cancelled: "Its run was cancelled",
  abandoned: "Its run has moved on",
};

// What a person gave for an option that needs text, in case the run refuses it and asks again.
const lastTexts = new Map();

const action = (label, value, classes = "", more = {}) =>
  Object.assign(h(`button.${classes}`, more, label), { answer: value });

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
    const { element, read } = options("choice", surface.options, surface.min, surface.max);
    return {
      body: element,
      read,
      note: noteFor(surface.options),
      buttons: action("Answer", null, "primary.accent"),
    };
  },
  form(surface) {
    const fields = surface.fields.map((spec) => ({ ...formField(spec), name: spec.name }));
    return {
      body: fields.map(({ element }) => element),
      fields,
      read: () => Object.fromEntries(fields.map(({ name, read }) => [name, read()])),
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

// How a question closed, as a badge. It `isOwn` if this tab closed it.
function verdictBadge(surface, { status, value, by }, isOwn) {
  const labels = (surface.options ?? surface.actions ?? []).map(asOption);
  const chosen = labels.filter(({ id }) => [value].flat().includes(id));
  const isYesOrNo = surface.kind === "confirmation" && status === "answered";
  const verb = isYesOrNo ? (value ? "Yes: approved" : "No: refused") : "Answered";
  const isPersons = ["answered", "dismissed"].includes(status);
  const words = [
    status === "answered" ? verb : ENDINGS[status],
    isPersons && (isOwn ? " by you" : " elsewhere"),
    by && (isOwn ? `, as ${by}` : `, by ${by}`),
    chosen.length > 0 && `: ${chosen.map((option) => option.label || option.id).join(", ")}`,
  ];
  return badge(words, isYesOrNo ? (value ? "good" : "bad") : "plain");
}

function background({ agent, run, tenant, deadline, asked, trigger, given }) {
  return [
    h(
      "p.muted",
      `${agent} asks, in run `,
      runLink(run),
      tenant && `, for ${tenant}`,
      asked && `, since ${time(asked)}`,
      deadline && `, until ${time(deadline)}`,
    ),
    trigger && h("p.muted", `Woken by ${trigger.replace("ampere.", "")}`, given && `: ${given}`),
  ];
}

function questionCard(view, question) {
  const { id, run, surface, description } = question;
  const name = question.tool && nameField(question, view.info.caller);
  const editor = question.tool && argumentEditor(question);
  const { body, fields = [], read, note, buttons } = SURFACES[surface.kind](surface);
  // Enter would press the first button, and so turn a reason for saying no into a yes.
  const onkeydown = (event) =>
    event.key === "Enter" && !read && event.target.matches("input") && event.preventDefault();
  const isReason = surface.kind === "confirmation";
  const text = isReason ? h("input") : h("textarea", { rows: 2 });
  const about = `${run} ${surface.title}`;
  const earlier = isReason ? null : lastTexts.get(about);
  text.value = earlier?.text ?? "";
  const dismiss = h("button.quiet", "Dismiss");
  const outcome = h(".stack.tight.verdict", { role: "status" });
  const controls = h(
    "fieldset",
    body,
    editor?.element,
    note && field(note, text),
    name?.element,
    h(".actions", buttons, dismiss),
  );
  let sending = null;

  async function submit(pressed) {
    const value = read ? read() : pressed.answer;
    const isForAnother = text.value === earlier?.text && String(value) !== String(earlier.value);
    const said = { text: isForAnother ? "" : text.value, by: name?.read() };
    const changes = value === true ? editor?.read() : undefined;
    const sent =
      pressed === dismiss
        ? view.post(`inbox/${id}/dismiss`, said)
        : view.post(`inbox/${id}/answer`, { ...said, value, arguments: changes });
    sending = sent.then(
      () => null,
      (error) => error,
    );
    const failure = await sending;
    for (const each of fields) each.mark(failure?.fields?.[each.name]);
    if (failure?.fields) {
      card.querySelector("[aria-invalid]")?.focus();
      throw new Error("Nothing was sent. Correct what is marked above.");
    }
    if (failure) throw failure;
    lastTexts.set(about, { value, text: said.text });
    await close();
  }

  // It keeps its place, so that a second click cannot land on the next question.
  async function close() {
    if (controls.disabled) return;
    if (controls.contains(document.activeElement)) card.focus({ preventScroll: true });
    controls.disabled = true;
    for (const secret of card.querySelectorAll("[type=password]")) secret.value = "";
    dropDraft();
    const isOwn = sending !== null && (await sending) === null;
    const verdict = await view.get(`inbox/${id}`).catch(() => null);
    const wasTyped = !isOwn && (isEdited || sending !== null);
    fill(
      outcome,
      h("p", verdict ? verdictBadge(surface, verdict, isOwn) : badge("Closed", "plain")),
      verdict?.arguments && [
        h("h3", "With these arguments changed"),
        argumentRows({ ...verdict, surface }),
      ],
      !isOwn && verdict?.text && h("p.prose", `They wrote: ${verdict.text}`),
      wasTyped && h("p.toned.warn", "What you entered here was not sent."),
    );
  }

  // No event announces a deadline while no process executes the run.
  async function closeIfLate() {
    if (controls.disabled || Date.now() < Date.parse(question.deadline)) return;
    const verdict = await view.get(`inbox/${id}`).catch(() => null);
    if (verdict?.status === "timed_out") close();
  }

  const whole = form(
    submit,
    h("div", h("h2", surface.title), background(question)),
    description && h("p.prose", description),
    argumentRows(question) ?? details(surface.details),
    controls,
    outcome,
  );
  whole.noValidate = true; // so that every fault is shown at once, in one way
  let isEdited = false;
  whole.addEventListener("input", () => {
    isEdited = true;
  });
  const dropDraft = keepDraft(whole, id);
  name?.recall(); // only now, since a draft is known by its form's first values
  if (question.deadline) view.poll(closeIfLate);
  const tone = TONES[surface.severity] ?? "accent";
  const attributes = { "aria-label": surface.title, tabindex: -1, onkeydown };
  const card = h(`article.card.asked.${tone}`, attributes, whole);
  return { card, close };
}

const details = (text) => text && (/^[[{]/.test(text) ? block(text) : h("p.prose", text));

export const forgetAnswers = () => lastTexts.clear();

// Shows the open questions in `element`, and leaves alone whatever is being typed into them.
export function questionList(view, element) {
  const shown = new Map();
  return (questions) => {
    const open = new Set(questions.map(({ id }) => id));
    for (const [id, { close }] of shown) if (!open.has(id)) close();
    for (const question of questions.filter(({ id }) => !shown.has(id))) {
      shown.set(question.id, questionCard(view, question));
      element.append(shown.get(question.id).card);
    }
  };
}
