// What an approver reads and may change, and who answers.
import { parse } from "./kit/api.js";
import { h } from "./kit/dom.js";
import { field } from "./kit/forms.js";

const REMEMBERED = "ampere.name";
const SHORT = 200;

// An approval from before arguments were stored has them as its details.
function argumentsOf({ arguments: given, surface }) {
  const isObject = surface.kind === "confirmation" && surface.details.startsWith("{");
  try {
    return given ?? (isObject ? parse(surface.details) : null);
  } catch {
    return null;
  }
}

const isShort = (text) => text.length <= SHORT && text.split("\n").length <= 4;
const partsOf = (value) =>
  value && typeof value === "object" && !JSON.isRawJSON?.(value) ? Object.entries(value) : [];
const hasProse = (value) =>
  typeof value === "string"
    ? value.includes("\n") || value.length > SHORT
    : partsOf(value).some(([, part]) => hasProse(part));

// JSON would put a long text on one line, so a value that holds one gets a row for each part.
function flattened([name, value]) {
  if (typeof value === "string" || !hasProse(value)) return [[name, value]];
  return partsOf(value).flatMap(([key, part]) =>
    flattened([Array.isArray(value) ? `${name}[${key}]` : `${name}.${key}`, part]),
  );
}

// Each is shown whole. The longest come first, so that the rest stand beside the buttons.
export function argumentRows(question) {
  const given = argumentsOf(question);
  if (!given) return null;
  const rows = Object.entries(given)
    .flatMap(flattened)
    .map(([name, value]) => {
      const isText = typeof value === "string" && value.trim() !== "";
      const text = isText ? value : JSON.stringify(value, null, 2);
      const row = [h("dt", name), h(`dd.prose.${isText ? "" : "id"}`, text)];
      return { row, size: isShort(text) ? 0 : text.length };
    });
  rows.sort((a, b) => b.size - a.size);
  const drawn = rows.map(({ row }) => row);
  return rows.length ? h("dl.facts.arguments", drawn) : h("p.muted", "It takes no arguments.");
}

export function nameField({ approvers }, caller) {
  if (caller) return null; // the server knows who answers
  const input = h("input", { maxlength: 500 });
  const isNeeded = approvers.length > 0;
  const hint = isNeeded && `Only ${approvers.join(" or ")} may answer.`;
  function read() {
    localStorage.setItem(REMEMBERED, input.value.trim());
    return input.value.trim() || undefined;
  }
  function recall() {
    input.value ||= localStorage.getItem(REMEMBERED) ?? "";
  }
  const element = field(isNeeded ? "Your name" : "Your name (optional)", input, hint);
  return { element, read, recall };
}

// `read` gives only those that were changed. Text is edited as it is, and the rest as JSON.
export function argumentEditor({ arguments: given }) {
  const rows = Object.entries(given ?? {}).map(([name, value]) => {
    const isText = typeof value === "string";
    const shown = isText ? value : JSON.stringify(value);
    const input = h(/[\r\n]/.test(shown) ? "textarea" : "input");
    input.value = shown;
    return { name, isText, input, first: input.value };
  });
  if (rows.length === 0) return null;
  function valueIn({ name, isText, input }) {
    try {
      return isText ? input.value : parse(input.value);
    } catch {
      throw new Error(`${name} must be JSON, such as 50, true or "text".`);
    }
  }
  const changed = () => rows.filter(({ input, first }) => input.value !== first);
  const summary = h("summary", "Change the arguments");
  // So that a change is not sent unseen from a closed editor.
  const oninput = () => {
    const names = changed().map(({ name }) => name);
    summary.textContent = names.length ? `Changed: ${names.join(", ")}` : "Change the arguments";
  };
  const fields = rows.map(({ name, input }) => field(name, input));
  return {
    element: h("details", { oninput }, summary, h(".stack", fields)),
    read: () => Object.fromEntries(changed().map((row) => [row.name, valueIn(row)])),
  };
}
