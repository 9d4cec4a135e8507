// The roster, the stream of whichever mind is chosen, and the architectures that can be woken.
import { badge, dialog, empty, fill, format, h, table } from "../../static/kit.js";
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

export default async function (view) {
  const [roster, stage, shelf] = [h(".stack"), h(".stack"), h(".stack")];
  fill(view.root, h("header", h("h1", "Studio")), roster, stage, shelf);
  let minds = [];
  let drawn;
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
    const force = () => dialog(`Stop${all} at once?`, h("p", warning), "Force", () => sleep(true));
    const own = (label, onclick) =>
      h("button.small", { onclick, "data-key": `controls of ${mind}` }, label);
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
    if (rows.isEqualNode(drawn) || roster.matches(":active")) return;
    drawn = rows;
    fill(roster, rows);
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
  const first = minds.find(({ state }) => state === "awake") ?? minds[0];
  if (view.query.mind || first) watch(view.query.mind ?? first.mind);
  view.poll(() => readRoster().catch(() => {}), ROSTER_EVERY_MS);
  fill(shelf, await architectures(view, onWoken));
}
