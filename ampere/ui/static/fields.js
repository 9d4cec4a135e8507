// The fields of a question. Each gives its `element`, and a way to `read` its value.
import { fill, h } from "./kit/dom.js";
import { moment, number } from "./kit/format.js";
import { field } from "./kit/forms.js";

const USUAL_LENGTH = 10_000;

export const asOption = (option) =>
  typeof option === "string" ? { id: option, enabled: true } : option;

// As a datetime-local input takes it.
function localTime(instant) {
  const date = new Date(instant);
  return new Date(date - 60e3 * date.getTimezoneOffset()).toISOString().slice(0, 16);
}

// With the offset that the person's zone has on that day, so the agent sees the day they chose.
function withOffset(local) {
  const minutes = -new Date(local).getTimezoneOffset();
  if (Number.isNaN(minutes)) return local;
  const offset = new Date(60e3 * Math.abs(minutes)).toISOString().slice(11, 16);
  return `${localTime(local)}:00${minutes < 0 ? "-" : "+"}${offset}`;
}

const howMany = (least, most) =>
  least === most ? `Choose ${least}` : `Choose ${least} to ${most}`;

function between(least, most, shown, [from, to] = ["at least", "at most"]) {
  const ends = [least != null && `${from} ${shown(least)}`, most != null && `${to} ${shown(most)}`];
  return ends.filter(Boolean).join(" and ");
}

// What a field takes, to follow "It must be".
function limits(spec) {
  const { min_length: shortest, max_length: longest, pattern, hint } = spec;
  const length = between(
    shortest > 1 ? shortest : null,
    longest === USUAL_LENGTH ? null : longest,
    number,
  );
  const parts = {
    number: [spec.integer ? "a whole number" : "a number", between(spec.min, spec.max, number)],
    datetime: [
      "a date and time",
      between(spec.earliest, spec.latest, moment, ["no earlier than", "no later than"]),
    ],
  }[spec.kind] ?? [hint ?? (pattern && "in the expected form"), length && `${length} characters`];
  return parts.filter(Boolean).join(", ");
}

export function options(name, given, least, most, legend, chosen = []) {
  const type = most > 1 || least === 0 ? "checkbox" : "radio";
  const all = given.map(asOption);
  const inputs = all.map(({ id, enabled }) =>
    h("input", { type, name, disabled: !enabled, checked: chosen.includes(id) }),
  );
  const hint = type === "checkbox" && h("small", howMany(least, most));
  const labels = all.map((option, index) =>
    h("label.option", inputs[index], option.label || option.id),
  );
  return {
    element: h("fieldset.field", legend && h("legend", legend), labels, hint),
    read: () => all.filter((_, index) => inputs[index].checked).map((option) => option.id),
  };
}

function selection(spec, label) {
  const least = spec.required ? spec.min : 0;
  const { element, read } = options(
    spec.name,
    spec.options,
    least,
    spec.max,
    label,
    [spec.default].flat(),
  );
  return {
    element,
    read: () => (read().length || spec.required ? read() : null),
    advice: () => `${howMany(spec.min, spec.max)}.`,
  };
}

function toggle(spec, label) {
  const input = h("input", { type: "checkbox", checked: spec.default === true });
  return {
    element: h(".field", h("label.option", input, label)),
    read: () => input.checked,
    advice: () => "This must be ticked.",
  };
}

function typed(spec, label) {
  const input = h("input", {
    required: spec.required,
    ...{
      secret: { type: "password", autocomplete: "new-password" },
      number: { type: "number", min: spec.min, max: spec.max, step: spec.integer ? 1 : "any" },
      datetime: { type: "datetime-local" },
    }[spec.kind],
  });
  const [isTime, takes] = [spec.kind === "datetime", limits(spec)];
  if (spec.default != null) input.value = isTime ? localTime(spec.default) : spec.default;
  const hints = [
    takes.replace(/^./, (first) => first.toUpperCase()),
    spec.pattern && !spec.hint && `Its pattern is ${spec.pattern}`,
    isTime && `In your own zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}`,
    spec.kind === "secret" &&
      "It is never stored. If another process runs the agent, give env:NAME",
  ];
  function read() {
    if (input.validity.badInput) return "?"; // the browser hides it, and blank might be accepted
    return isTime && input.value ? withOffset(input.value) : input.value;
  }
  return {
    element: field(label, input, hints.filter(Boolean).join(". ")),
    read,
    advice: (why) =>
      why === "is required" ? "This is required." : takes ? `It must be ${takes}.` : why,
  };
}

// `mark` takes the server's reason for refusing it, or nothing.
export function formField(spec) {
  const label =
    (spec.label || spec.name) + (spec.required || spec.kind === "toggle" ? "" : " (optional)");
  const { element, read, advice } = ({ selection, toggle }[spec.kind] ?? typed)(spec, label);
  const fault = h("small.error");
  element.firstChild.after(fault);
  function mark(why) {
    fill(fault, why && advice(why));
    for (const input of element.querySelectorAll("input")) input.ariaInvalid = why ? "true" : null;
  }
  return { element, read, mark };
}
