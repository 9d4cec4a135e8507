// Builds elements. A string always becomes text, and is never parsed.

// Control characters but tab and line ends, and the marks that reverse the direction of text.
const UNSEEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;

function visible(text) {
  return String(text).replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

// h("a.muted", {href, onclick}, "text", child, [more]). The attributes may be left out.
export function h(tag, ...rest) {
  return build((name) => document.createElement(name), tag, rest);
}

export function svg(tag, ...rest) {
  return build((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, rest);
}

function build(create, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = create(name || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(...nodes(rest));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : visible(child)));
}

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";
const nameOf = (control) =>
  control.dataset.key ?? `${control.tagName} ${control.ariaLabel ?? control.textContent}`;
const alike = (name, within) =>
  [...within.querySelectorAll(FOCUSABLE)].filter((control) => nameOf(control) === name);

// Returns a function that gives the focus to whatever then stands for the control that has it now:
// the one with the same `data-key`, or else with the same words.
export function holdFocus(within) {
  const held = document.activeElement;
  if (held === within || !within.contains(held)) return () => {};
  const [name, options] = [nameOf(held), { preventScroll: true }];
  const index = alike(name, within).indexOf(held);
  return () => (alike(name, within)[index] ?? within.closest("main"))?.focus(options);
}

// Replace an element's children, and keep the focus.
export function fill(element, ...children) {
  const restore = holdFocus(element);
  element.replaceChildren(...nodes(children));
  restore();
  return element;
}

// However often it is asked for, `draw` runs once a frame.
export function eachFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}
