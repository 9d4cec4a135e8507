// The roster, the stream of whichever mind is chosen, and the architectures that can be woken.
import { badge, dialog, empty, fill, form, format, h, table } from "../../static/kit.js";
import { streamOf } from "./stream.js";
import { architectures, wakeAgain } from "./waking.js";

const ROSTER_EVERY_MS = 500;
const TONES = { waking: "accent", awake: "good", sleeping: "warn", crashed: "bad" };
const COLUMNS = ["Mind|name", "State", "Energy|number", "Spent|number", "WebSocket|snug", "|snug"];

function spending({ spent, calls, unpriced, is_estimated: isEstimated }) {
  if (isEstimated && unpriced) return `${format.dollars(spent)}, estimated`;
  return format.cost({ dollars: spent, calls, unpriced });
}

function standing({ state, error, warnings = [] }) {
  const isFailing = state === "awake" && error;
  return [
    isFailing ? badge("awake, but failing", "bad") : badge(state, TONES[state] ?? "plain"),
    error && h("p.toned.bad", error),
    warnings.map((warning) => h("p.toned.warn", warning)),
  ];
}

// Only the cells that differ are drawn again, so that a selection in the others stays.
function update(holder, fresh) {
  if (fresh.isEqualNode(holder.firstChild)) return;
  const [cells, wanted] = [holder, fresh].map((it) => [...it.querySelectorAll("td")]);
  if (cells.length === 0 || cells.length !== wanted.length) return fill(holder, fresh);
  for (const [at, cell] of cells.entries())
    if (!cell.isEqualNode(wanted[at])) fill(cell, [...wanted[at].childNodes]);
}

export default async function (view) {
  const [roster, stage, shelf] = [h(".stack"), h(".stack"), h(".stack")];
  fill(view.root, h("header", h("h1", "Studio")), roster, stage, shelf);
  let minds = [];
  let watched;

  function watch(mind) {
    watched?.close();
    view.remember({ mind });
    watched = streamOf(view, mind);
    fill(stage, watched.element);
    drawRoster();
  }

  function controls({ mind, state, company = [] }) {
    const sleep = (force) => view.post("studio/sleep", { mind, force }).then(readRoster);
    const all = company.length > 1 ? ` all ${company.length}` : "";
    const warning = `This stops ${company.join(", ")} with no last thought, which counts as a crash.`;
    // The warning takes the focus, or an Enter that is held on Sleep would go on to press Force.
    const said = h("p", { tabindex: -1, autofocus: true }, warning);
    const force = () => dialog(`Stop${all} at once?`, said, "Force", () => sleep(true));
    const own = (label, act) =>
      form(act, h("button.small", { "data-key": `controls of ${mind}` }, label));
    if (state === "awake") return own(`Sleep${all}`, () => sleep(false));
    if (state === "sleeping") return own("Force…", force);
    const canWake = ["asleep", "crashed"].includes(state);
    return canWake && own("Wake…", () => wakeAgain(view, mind, onWoken));
  }

  const row = (each) => [
    h(
      `button.small${each.mind === view.query.mind ? ".primary" : ""}`,
      { onclick: () => watch(each.mind), "data-key": each.mind },
      each.mind,
    ),
    standing(each),
    each.energy !== null && `${Math.round(100 * each.energy)}%`,
    spending(each),
    each.address && h("code", each.address),
    controls(each),
  ];

  function drawRoster() {
    watched?.connect(minds.find(({ mind }) => mind === view.query.mind)?.state === "awake");
    const rows = minds.length
      ? table(COLUMNS, minds.map(row))
      : empty("No one is awake", "Choose an architecture below, and wake it.");
    // What is replaced between pressing and letting go is never clicked.
    if (!roster.matches(":active")) update(roster, rows);
  }

  async function readRoster() {
    ({ minds } = await view.get("studio/roster"));
    drawRoster();
  }

  async function onWoken(woken) {
    await readRoster();
    watch(woken[0]);
    view.root.scrollIntoView();
  }

  view.signal.addEventListener("abort", () => watched?.close());
  await readRoster();
  const asked = minds.find(({ mind }) => mind === view.query.mind);
  const first = asked ?? minds.find(({ state }) => state === "awake") ?? minds[0];
  if (first) watch(first.mind);
  view.poll(() => readRoster().catch(() => {}), ROSTER_EVERY_MS);
  fill(shelf, await architectures(view, onWoken));
}
