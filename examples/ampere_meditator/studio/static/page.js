// The roster, the stream of whichever mind is chosen, and the architectures that can be woken.
import { badge, button, empty, fill, format, h, table } from "../../static/kit.js";
import { streamOf } from "./stream.js";
import { architectures } from "./waking.js";

const ROSTER_EVERY_MS = 500;
const TONES = {
  waking: "accent",
  awake: "good",
  sleeping: "warn",
  asleep: "plain",
  crashed: "bad",
};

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

  function row({ mind, state, energy, spent, address, error }) {
    const sleep = (force) => () => view.post("studio/sleep", { mind, force }).then(readRoster);
    return [
      h(
        `button.small${mind === view.query.mind ? ".primary" : ""}`,
        { onclick: () => watch(mind), "data-key": mind },
        mind,
      ),
      [badge(state, TONES[state]), error && [" ", error]],
      `${Math.round(100 * energy)}%`,
      format.dollars(spent),
      address && h("code", address),
      state === "awake"
        ? button("Sleep", sleep(false), "small")
        : state === "sleeping" && button("Force", sleep(true), "small"),
    ];
  }

  function drawRoster() {
    const now = JSON.stringify([minds, view.query.mind]);
    if (now === drawn) return;
    drawn = now;
    const columns = ["Mind", "State", "Energy|number", "Spent|number", "WebSocket|wide", ""];
    fill(
      roster,
      minds.length
        ? table(columns, minds.map(row))
        : empty("No one is awake", "Choose an architecture below, and wake it."),
    );
  }

  async function readRoster() {
    ({ minds } = await view.get("studio/roster"));
    drawRoster();
  }

  async function onWoken(woken) {
    await readRoster();
    watch(woken[0]);
    view.root.scrollIntoView();
    fill(shelf, await architectures(view, onWoken));
  }

  await readRoster();
  if (view.query.mind || minds.length) watch(view.query.mind ?? minds[0].mind);
  fill(shelf, await architectures(view, onWoken));
  const timer = setInterval(() => readRoster().catch(() => {}), ROSTER_EVERY_MS);
  view.signal.addEventListener("abort", () => (clearInterval(timer), watched?.close()));
}
