// Controls. Whatever an action throws is shown beside it, and what was typed stays.
import { fill, h, holdFocus } from "./dom.js";
import { keepDraft } from "./drafts.js";

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

export const button = (label, onclick, classes = "") =>
  h(`button.${classes}`, { type: "button", onclick }, label);

// `choices` maps each value to its label.
export function select(label, choices, value, onchange) {
  const options = [...choices].map(([key, text]) =>
    h("option", { value: key, selected: key === value }, text),
  );
  return h(
    "select",
    { "aria-label": label, onchange: ({ target }) => onchange(target.value) },
    options,
  );
}

export function agentFilter(view, onchange) {
  const chosen = view.query.agent ?? "";
  const names = new Set([...view.info.agents, chosen].filter(Boolean));
  const choices = [["", "All agents"], ...[...names].map((name) => [name, name])];
  return select("Agent", choices, chosen, (agent) => onchange({ agent }));
}

// There may be thousands of tenants, so one is typed rather than chosen.
export const tenantFilter = (view, onchange) =>
  Boolean(view.info.has_tenants || view.query.tenant) &&
  h("input.tenant", {
    type: "search",
    maxlength: 500,
    placeholder: "Tenant",
    "aria-label": "Tenant",
    value: view.query.tenant,
    oninput: ({ target }) => onchange({ tenant: target.value.trim() }),
  });

export function searchBox(view, label, onchange) {
  const oninput = ({ target }) => onchange({ q: target.value });
  return h("input", {
    type: "search",
    maxlength: 500,
    placeholder: label,
    "aria-label": label,
    value: view.query.q,
    oninput,
  });
}

// `submit` gets the button that was pressed.
export function form(submit, ...children) {
  const error = h("p.error", { role: "alert" });
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    fill(error);
    try {
      await submit(event.submitter);
    } catch (failure) {
      fill(error, failure.message);
    }
    busy = false;
  }
  return h("form", { onsubmit, autocomplete: "off" }, children, error);
}

// Without an `action` it only shows something.
export function dialog(title, content, action, submit) {
  const buttons = h(
    ".actions",
    action && h("button.primary", action),
    button("Close", () => box.close()),
  );
  async function send() {
    await submit();
    dropDraft();
    box.close();
  }
  const body = form(send, h("h2", title), content, buttons);
  const dropDraft = keepDraft(body, `${location.hash.split("?")[0]} ${title}`);
  // The page may have been drawn again meanwhile, without the button that opened this.
  const [opener, restoreFocus] = [
    document.activeElement,
    holdFocus(document.querySelector("main")),
  ];
  function onclose() {
    box.remove();
    if (!opener.isConnected) restoreFocus();
  }
  const box = h("dialog", { "aria-label": title, onclose }, body);
  document.body.append(box);
  box.showModal();
}
