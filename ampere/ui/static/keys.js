// Keyboard shortcuts. A page adds its own to `view.keys`.
import { h } from "./kit/dom.js";
import { dialog } from "./kit/forms.js";

const HELP = {
  "1 to 9": "Go to a page",
  "/": "Search",
  "j k": "Next and previous row",
  Enter: "Open the row",
  "[ ]": "In a run, one event back and forward",
  f: "In a run, fork from the chosen step",
  n: "In the list of runs, start a new one",
  t: "Light or dark",
  "?": "This list",
};

export function showKeys() {
  dialog(
    "Keys",
    h(
      "dl.facts",
      Object.entries(HELP).map(([keys, does]) => [h("dt", h("kbd", keys)), h("dd", does)]),
    ),
  );
}

function move(by) {
  const rows = [...document.querySelectorAll("main a[data-key]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + by]?.focus();
}

const EVERYWHERE = {
  "/": () => document.querySelector("main input[type=search]")?.focus(),
  "?": showKeys,
  j: () => move(1),
  k: () => move(-1),
};

export function listenForKeys(pageKeys) {
  addEventListener("keydown", (event) => {
    const isShortcut =
      event.metaKey || (event.ctrlKey !== event.altKey && event.key !== "[" && event.key !== "]");
    if (isShortcut || document.querySelector("dialog[open]")) return;
    if (event.target.matches("textarea, select, input:not([type=range], [type=checkbox])")) {
      if (event.key !== "Escape") return;
      event.preventDefault(); // or a search box would be emptied, and its list left filtered
      document.querySelector("main").focus();
      return;
    }
    const link = /^[1-9]$/.test(event.key) && document.querySelectorAll("nav a")[event.key - 1];
    const act = link ? () => link.click() : { ...EVERYWHERE, ...pageKeys() }[event.key];
    if (!act) return;
    event.preventDefault();
    act();
  });
}
