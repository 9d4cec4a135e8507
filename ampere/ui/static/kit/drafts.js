// What was typed into a form and not yet sent. It stays in memory, so no disk gets any of it.
const drafts = new Map();

const controlsOf = (form) => [
  ...form.querySelectorAll("input:not([type=password]), textarea, select"),
];
const isTicked = (control) => ["checkbox", "radio"].includes(control.type);
const read = (control) => (isTicked(control) ? control.checked : control.value);

// Restores the draft of this name, and keeps it up. Returns a function that drops it.
export function keepDraft(form, name) {
  // A form that opens with other values is about something else.
  const key = JSON.stringify([name, controlsOf(form).map(read)]);
  for (const [index, value] of (drafts.get(key) ?? []).entries()) {
    const control = controlsOf(form)[index];
    if (read(control) === value) continue;
    control[isTicked(control) ? "checked" : "value"] = value;
    for (const type of ["input", "change"])
      control.dispatchEvent(new Event(type, { bubbles: true }));
  }
  for (const type of ["input", "change"])
    form.addEventListener(type, () => drafts.set(key, controlsOf(form).map(read)));
  return () => drafts.delete(key);
}

export const dropDrafts = () => drafts.clear();
