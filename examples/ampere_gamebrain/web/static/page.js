// The game as the brain sees it, and each decision beside the engine's own choice.
import {
  badge,
  block,
  empty,
  facts,
  figures,
  fill,
  format,
  h,
  pager,
  runLink,
  select,
  table,
} from "../../static/kit.js";

const NEWS = ["Decided", "Overtaken", "OutcomeReported", "Studied"].map((n) => `gamebrain.${n}`);
const FATES = { applied: "good", diverged: "bad", unknown: "plain" };
const GROUNDING = {
  absent: "Nothing is known of this engine.",
  failed: "The facts could not be fetched in time.",
  empty: "No fact matched this decision.",
};

const ONLY = {
  "": "All decisions",
  differing: "Unlike native",
  fallbacks: "Fallbacks",
  diverged: "Diverged",
};
const UNNAMED = "(no surface)";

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

// The game, the filters and the page go along to a decision, and come back from it.
function address(view, place) {
  const query = new URLSearchParams(Object.entries(view.query).filter(([, value]) => value));
  return `#/${place}${query.size ? `?${query}` : ""}`;
}

const decision = (view, it) => [
  it.turn,
  [it.faction, it.base].filter(Boolean).join(", "),
  [
    h(
      "a",
      { href: address(view, `game/${it.position}`), "data-key": it.position },
      it.surface_id || UNNAMED,
    ),
    h(".muted", format.time(it.time)),
  ],
  h(it.differs ? "b" : "span", it.chosen.join(", ") || "left to the engine"),
  it.native,
  [tier(it), " ", fate(it)],
  format.brief(it.reason ?? "", 200),
  format.duration(it.latency_ms),
];

function decisionList(view, refresh, { decisions, more }, surfaces) {
  const filter = (label, name, choices) =>
    select(label, choices, view.query[name], (value) => refresh({ [name]: value, before: null }));
  const named = surfaces.map(({ surface_id: id }) => [id, id]).filter(([id]) => id);
  const columns = [
    "Turn|number",
    "Faction",
    "Surface",
    "Chosen",
    "Native",
    "By",
    "Reason",
    "Took|number",
  ];
  const rows = decisions.map((it) => decision(view, it));
  return section(
    "Decisions",
    h(
      ".actions",
      filter("Surface", "surface_id", [["", "All surfaces"], ...named]),
      filter("Which", "only", Object.entries(ONLY)),
    ),
    h(".decisions", rows.length ? table(columns, rows) : h("p.muted", "None matches.")),
    pager(view, refresh, more && decisions.at(-1).position),
  );
}

function gameChoice(view, refresh, games) {
  const name = ({ game_id: id, began, decisions }) => [
    id,
    `${format.time(1000 * began)}, ${format.count(decisions, "decision")}`,
  ];
  const choices = [["", "The latest game"], ...games.map(name)];
  const choose = (game) => refresh({ game, before: null, surface_id: null });
  return games.length > 1 && h(".actions", select("Game", choices, view.query.game, choose));
}

async function overview(view, get, refresh) {
  const { games } = await get("games");
  if (games.length === 0)
    return empty(
      "No decisions yet",
      "They appear here as an engine asks. To play a game of Freeciv:",
      "ampere gamebrain play --seed 1 --turns 50",
    );
  // The address may name a game of a log that has since been replaced.
  if (view.query.game && !games.some(({ game_id: id }) => id === view.query.game))
    view.remember({ game: null, before: null, surface_id: null });
  const { before, surface_id, only } = view.query;
  const game = { game_id: view.query.game || games[0].game_id };
  const [live, strategy, { surfaces }, page] = await Promise.all([
    ...["live", "strategy", "evals"].map((path) => get(path, game)),
    get("decisions", { ...game, before, surface_id, only }),
  ]);
  const { coverage } = live;
  const ofAll = (name) => games.reduce((sum, it) => sum + it[name], 0);
  const totals = [
    format.count(ofAll("decisions"), "decision"),
    format.count(ofAll("fallbacks"), "fallback"),
  ];
  // Directives, lessons and the result file are those of now, which an earlier game never had.
  const isLatest = game.game_id === games[0].game_id;
  return [
    gameChoice(view, refresh, games),
    h(
      ".card",
      figures({
        Game: live.game_id,
        Engine: badge(live.active ? "active" : "idle", live.active ? "good" : "plain"),
        Brain: live.brain,
        Decisions: format.number(coverage.decisions),
        "By the brain": format.number(coverage.llm_decisions),
        Fallbacks: format.number(coverage.degraded_decisions),
        Cost: format.cost(live.cost),
        Seats: coverage.fair_play ? "no handicap declared" : "handicapped",
        [`In all ${games.length} games`]: games.length > 1 && totals.join(", "),
      }),
    ),
    listing(
      "Factions",
      ["Faction", "Turn|number", "Seat", "Last reported|wide"],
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
      surfaces.map(({ surface_id: id, ...counts }) => [id || UNNAMED, ...Object.values(counts)]),
    ),
    isLatest &&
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
    decisionList(view, refresh, page, surfaces),
    isLatest &&
      listing(
        "Learned from earlier games",
        ["Faction", "What it found|wide"],
        strategy.learned.map((it) => [it.owner, it.text]),
      ),
    isLatest && live.game_state && section("The game's last result file", block(live.game_state)),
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
        Decision: `${it.faction}, turn ${it.turn}: ${it.surface_id || UNNAMED}`,
        When: `${format.time(it.time)}, in ${it.game_id}`,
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

// Drawing again would move the rows being read, drop a selection, or shut an open menu.
function isInUse(content) {
  const top = (element) => element?.getBoundingClientRect().top;
  const selection = getSelection();
  return (
    top(content.querySelector(".decisions")) < top(content.closest("main")) ||
    (!selection.isCollapsed && content.contains(selection.anchorNode)) ||
    content.querySelector(":is(select:open)") !== null
  );
}

export default function (view) {
  const [content, [position]] = [h(".stack"), view.path];
  const get = (path, params) => view.get(`../dashboard/api/${path}`, params);
  const back = position && h("a", { href: address(view, "game") }, "All decisions");
  const paused = h("span.muted", { hidden: true }, "Paused while you read");
  fill(view.root, h("header", h("h1", "Game"), back, paused), content);
  let drawn;
  const news = position ? ["gamebrain.OutcomeReported"] : NEWS;
  const refresh = view.keepFresh(content, news, async () => {
    const asked = address(view, "game");
    const page = await (position ? detail(get, position) : overview(view, get, refresh));
    paused.hidden = asked !== drawn || !isInUse(content);
    drawn = asked;
    return paused.hidden ? page : undefined;
  });
  view.poll(() => paused.hidden || isInUse(content) || refresh(), 500);
  // No event says that the engine has gone quiet.
  if (!position) view.poll(refresh, 15_000);
}
