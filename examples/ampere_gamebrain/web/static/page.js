// The game as the brain sees it, and each decision beside the engine's own choice.
import { badge, block, empty, facts, figures, fill } from "../../static/kit.js";
import { format, h, runLink, table } from "../../static/kit.js";

const NEWS = ["Decided", "Overtaken", "OutcomeReported", "Studied"].map((n) => `gamebrain.${n}`);
const FATES = { applied: "good", diverged: "bad", unknown: "plain" };
const GROUNDING = {
  absent: "Nothing is known of this engine.",
  failed: "The facts could not be fetched in time.",
  empty: "No fact matched this decision.",
};

const section = (title, ...content) => h("section.stack.tight", h("h3", title), content);
const listing = (title, columns, rows) => rows.length > 0 && section(title, table(columns, rows));
const decider = (it) => ({ llm: it.brain, deterministic: "engine" })[it.tier] ?? it.tier;
const tier = (it) => (it.degraded ? badge("fallback", "warn") : badge(decider(it), "plain"));
const fate = (it) => it.fate !== "unknown" && badge(it.fate, FATES[it.fate]);
const metrics = (values) =>
  Object.entries(values ?? {})
    .map(([name, value]) => `${name.replaceAll("_", " ")} ${format.number(value)}`)
    .join(", ");

function seat(fairness) {
  if (!fairness) return "not declared";
  const handicaps = format.count(fairness.handicaps.length, "handicap");
  return [fairness.slot, fairness.difficulty, handicaps].filter(Boolean).join(", ");
}

async function overview(get) {
  const [live, { decisions }, strategy, { surfaces }] = await Promise.all(
    ["live", "decisions", "strategy", "evals"].map(get),
  );
  if (decisions.length === 0)
    return empty(
      "No decisions yet",
      "They appear here as an engine asks. To play a game of Freeciv:",
      "ampere gamebrain play --seed 1 --turns 50",
    );
  const { coverage } = live;
  return [
    h(
      ".card",
      figures({
        Game: live.game_id,
        Engine: badge(live.active ? "active" : "idle", live.active ? "good" : "plain"),
        Brain: live.brain,
        Decisions: format.number(coverage.decisions),
        "By the brain": format.number(coverage.llm_decisions),
        Fallbacks: format.number(coverage.degraded_decisions),
        Cost: format.dollars(live.spend.cost_usd),
        Seats: coverage.fair_play ? "no handicaps" : "handicapped",
      }),
    ),
    listing(
      "Factions",
      ["Faction", "Turn|number", "Seat", "Last reported"],
      live.factions.map((it) => [it.faction, it.turn, seat(it.fairness), metrics(it.metrics)]),
    ),
    listing(
      "Surfaces",
      [
        "Surface",
        "Decisions",
        "By the brain",
        "Unlike native",
        "Fallbacks",
        "Applied",
        "Diverged",
      ].map((name, at) => (at ? `${name}|number` : name)),
      surfaces.map(Object.values),
    ),
    listing(
      "Directives",
      ["Directive", "Whose", "Measure", "Priority|number", "Until|number"],
      strategy.directives.map((it) => [
        `${it.id}: ${it.intent}`,
        it.side ?? "everyone",
        `${it.metric} ${it.comparator.replace("_", " ")} ${it.target ?? it.baseline}`,
        it.priority,
        it.horizon_turn,
      ]),
    ),
    listing(
      "Latest decisions",
      ["Turn|number", "Faction", "Surface", "Chosen", "Native", "By", "Outcome", "Took|number"],
      decisions.map((it) => [
        it.turn,
        [it.faction, it.base].filter(Boolean).join(", "),
        h("a", { href: `#/game/${it.position}` }, it.surface_id ?? "unnamed"),
        h(it.differs ? "b" : "span", it.chosen.join(", ") || "left to the engine"),
        it.native,
        tier(it),
        fate(it),
        format.duration(it.latency_ms),
      ]),
    ),
    listing(
      "Learned from earlier games",
      ["Faction", "What it found"],
      strategy.learned.map((it) => [it.owner, it.text]),
    ),
    live.game_state && section("The game's last result file", block(live.game_state)),
  ];
}

async function detail(get, position) {
  const it = await get(`decisions/${encodeURIComponent(position)}`);
  const { record, world_view: seen } = it;
  const lines = (texts) =>
    h(
      ".card.stack.tight",
      texts.map((text) => h("p", text)),
    );
  return [
    h(
      ".card",
      facts({
        Decision: `${it.faction}, turn ${it.turn}: ${it.surface_id ?? "unnamed"}`,
        Base: it.base,
        Chosen: it.chosen.join(", ") || "left to the engine",
        Native: it.native,
        Reason: it.reason,
        By: [tier(it), " ", it.brain === "model" && record.model],
        Outcome: fate(it),
        Run: it.run && runLink(it.run),
      }),
    ),
    record.knowledge.advisories.length > 0 &&
      section("Advisories", lines(record.knowledge.advisories)),
    section(
      "Grounding",
      lines(seen.grounding?.length ? seen.grounding : [GROUNDING[it.grounding]]),
    ),
    listing(
      "Directives",
      ["Directive", "How it stands", "Shown for"],
      (seen.directives ?? []).map(({ directive, detail, via }) => [directive.intent, detail, via]),
    ),
    section("Record", block(record)),
    section("World view", block(seen)),
  ];
}

export default function (view) {
  const [content, [position]] = [h(".stack"), view.path];
  const get = (path) => view.get(`../dashboard/api/${path}`);
  const back = position && h("a", { href: "#/game" }, "All decisions");
  fill(view.root, h("header", h("h1", "Game"), back), content);
  const refresh = view.keepFresh(content, position ? ["gamebrain.OutcomeReported"] : NEWS, () =>
    position ? detail(get, position) : overview(get),
  );
  // No event says that the engine has gone quiet.
  const timer = !position && setInterval(refresh, 15_000);
  view.signal.addEventListener("abort", () => clearInterval(timer));
}
