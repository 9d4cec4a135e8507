// The frame around every page: its navigation, its theme, and whether the server is there.
import { listenForKeys, showKeys } from "./keys.js";
import { get } from "./kit/api.js";
import { fill, h, holdFocus } from "./kit/dom.js";
import { dropDrafts } from "./kit/drafts.js";
import { badge } from "./kit/widgets.js";
import { forgetAnswers } from "./questions.js";
import { View, trouble } from "./view.js";

const PAGES = {
  runs: "Runs",
  inbox: "Inbox",
  board: "Board",
  thoughts: "Thoughts",
  graph: "Graph",
  memory: "Memory",
  spend: "Spend",
  grants: "Grants",
  evals: "Evals",
  chat: "Chat",
};
const INFO_EVERY_MS = 2000;

const [main, nav, offline] = ["main", "nav", "#offline"].map((selector) =>
  document.querySelector(selector),
);
let info = { pages: {} };
let view;
let lastPlace;
let wasOffline = false;

// Chat comes first where there is an agent to talk to. An app's own page of that name stays its own.
function titles() {
  const { chat, ...others } = PAGES;
  return { ...info.pages, ...(info.chats?.length && { chat }), ...others, chat, ...info.pages };
}

function address() {
  const [, place, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { place, query, name: place.split("/")[0] || Object.keys(titles())[0] };
}

function drawNav() {
  const link = ([name, title]) =>
    h(
      "a",
      { href: `#/${name}`, "data-key": name, "aria-current": name === address().name && "page" },
      title,
      name === "inbox" && info.questions > 0 && badge(info.questions, "warn"),
    );
  const links = Object.entries(titles()).map(link);
  if (!h("nav", { "aria-label": "Pages" }, links).isEqualNode(nav)) fill(nav, links);
}

async function readInfo() {
  try {
    const fresh = await get("info");
    const { erasures, instance } = info;
    info = fresh;
    if (erasures < info.erasures) {
      dropDrafts(); // so that no tab keeps what was forgotten
      forgetAnswers();
    }
    // A server that has started again may have other agents, pages or another log.
    if (erasures < info.erasures || (instance && instance !== info.instance)) navigate();
    offline.hidden = true;
    fill(document.querySelector("#log"), info.log);
    drawNav();
    if (wasOffline) dispatchEvent(new Event("ampere-online"));
    wasOffline = false;
  } catch (error) {
    wasOffline = true;
    fill(offline, error.message, " This page keeps trying.").hidden = false;
  }
}

async function scriptOf(name, path) {
  if (Object.hasOwn(info.pages, name)) return import(`../pages/${name}/page.js`);
  if (name === "runs" && path.length) return import("./run/page.js");
  if (name === "board" && path.length) return import("./views/ticket.js");
  if (Object.hasOwn(PAGES, name) || name === "compare") return import(`./views/${name}.js`);
  throw Object.assign(new Error(`There is no page named ${name}`), { status: 404 });
}

async function navigate() {
  view?.close();
  document.querySelector("dialog")?.close();
  const asked = location.hash;
  await readInfo();
  if (asked !== location.hash) return;
  const { place, query, name } = address();
  const isSamePlace = place === lastPlace; // only its query has changed, as by a filter
  lastPlace = place || name;
  view?.close();
  const shown = (view = new View(place || name, query, info));
  if (!place) shown.remember({}); // so that a page has one address, by which its drafts are known
  document.title = `${titles()[name] ?? "Runs"} · Ampere`;
  const restoreFocus = holdFocus(main);
  fill(main, shown.root).focus();
  main.scrollTop = 0;
  try {
    await (await scriptOf(name, shown.path)).default(shown);
    if (isSamePlace && document.activeElement === main) restoreFocus();
  } catch (error) {
    fill(shown.root, trouble(error));
    addEventListener("ampere-online", navigate, { signal: shown.signal });
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const root = document.documentElement;
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("ampere-theme", root.dataset.theme === system ? "" : root.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("ampere-theme") ?? "";
document.querySelector("#theme").onclick = switchTheme;
document.querySelector("#keys").onclick = showKeys;
listenForKeys(() => ({ t: switchTheme, ...view?.keys }));
addEventListener("hashchange", navigate);
addEventListener("ampere-acted", readInfo);
addEventListener("ampere-offline", () => {
  wasOffline = true;
});
setInterval(() => document.hidden || readInfo(), INFO_EVERY_MS);
navigate();
