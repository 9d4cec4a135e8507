// Which event woke which agent, from left to right.
import { search } from "../kit/api.js";
import { fill, h, svg } from "../kit/dom.js";
import { brief, count, number } from "../kit/format.js";
import { empty, table } from "../kit/widgets.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [148, 48, 204, 84, 24];

const runsOf = (filter) => `#/runs${search(filter)}`;
const short = (type) => type.replace("ampere.", "") || "(erased)";

function build(edges) {
  const nodes = new Map();
  function node(kind, name) {
    const id = `${kind} ${name}`;
    if (!nodes.has(id)) nodes.set(id, { kind, name, runs: 0, failed: 0, next: new Map() });
    return nodes.get(id);
  }
  for (const { source, trigger, agent, runs, failed } of edges) {
    const [event, woken] = [node("event", trigger), node("agent", agent)];
    event.next.set(woken, (event.next.get(woken) ?? 0) + runs);
    event.fromOutside ||= source === null;
    if (source !== null) node("agent", source).next.set(event, null);
    woken.runs += runs;
    woken.failed += failed;
  }
  return [...nodes.values()];
}

// Each node goes one column past the furthest that leads to it, leaving out edges that loop back.
function place(nodes) {
  const [order, seen] = [[], new Set()];
  function visit(node) {
    if (seen.has(node)) return;
    seen.add(node);
    for (const next of node.next.keys()) visit(next);
    order.unshift(node);
  }
  [...nodes.filter((node) => node.fromOutside), ...nodes].forEach(visit);
  for (const [index, node] of order.entries()) {
    const before = order.slice(0, index).filter((earlier) => earlier.next.has(node));
    node.before = before;
    node.column = Math.max(0, ...before.map((earlier) => earlier.column + 1));
  }
  const taken = new Set();
  for (const node of nodes.toSorted((a, b) => a.column - b.column)) {
    node.row = node.before.length ? Math.min(...node.before.map((earlier) => earlier.row)) : 0;
    while (taken.has(`${node.column} ${node.row}`)) node.row += 1;
    taken.add(`${node.column} ${node.row}`);
    [node.x, node.y] = [MARGIN + node.column * ACROSS, MARGIN + node.row * DOWN];
  }
}

function drawEdge(from, to, runs) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const [middle, lane] = [(x1 + x2) / 2, from.y + HEIGHT + 12 + 6 * (from.column % 3)];
  const isNeighbour = to.column === from.column + 1;
  // Any other keeps to the gaps between rows and columns, where no node is in its way.
  const d = isNeighbour
    ? `M${x1} ${y1} C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`
    : `M${x1 - 30} ${from.y + HEIGHT} V${lane} H${x2 - 16} V${y2} H${x2}`;
  const label = isNeighbour
    ? { x: middle - 3, y: (y1 + y2) / 2 - 5 }
    : { x: x2 + (to.column > from.column ? -40 : 20), y: lane + 4 };
  return [
    svg(`path.edge.${isNeighbour ? "" : "far"}`, { d, "marker-end": "url(#arrow)" }),
    runs && svg("text.note.count", label, number(runs)),
  ];
}

function drawNode({ kind, name, x, y, runs, failed, fromOutside }) {
  const isAgent = kind === "agent";
  const note = isAgent
    ? count(runs, "run") + (failed ? `, ${number(failed)} failed` : "")
    : fromOutside
      ? "event, from outside"
      : "event";
  return svg(
    `a.${kind}`,
    { href: runsOf(isAgent ? { agent: name } : { trigger: name }), "data-key": `${kind} ${name}` },
    svg("title", name),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: isAgent ? 7 : HEIGHT / 2 }),
    svg("text.name", { x: x + WIDTH / 2, y: y + 21 }, brief(short(name), 17)),
    svg("text.note", { x: x + WIDTH / 2, y: y + 37 }, note),
  );
}

function draw(edges) {
  const nodes = build(edges);
  place(nodes);
  const [width, height] = [
    Math.max(...nodes.map(({ x }) => x)) + WIDTH + MARGIN,
    Math.max(...nodes.map(({ y }) => y)) + HEIGHT + 2 * MARGIN,
  ];
  const arrow = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 8,
    refY: 4,
    markerWidth: 6,
    markerHeight: 6,
    orient: "auto",
  };
  return svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      style: { width: "100%", minWidth: `${0.85 * width}px`, maxWidth: `${width}px` },
    },
    svg("marker", arrow, svg("path", { d: "M0 0 8 4 0 8z" })),
    nodes.map((from) => [...from.next].map(([to, runs]) => drawEdge(from, to, runs))),
    nodes.map(drawNode),
  );
}

export default function (view) {
  const content = h(".stack");
  fill(
    view.root,
    h("header", h("h1", "Graph"), h("span.muted", "Which event woke which agent")),
    content,
  );
  view.keepFresh(content, ["RunStarted", "RunFailed"], async () => {
    const { edges } = await view.get("graph");
    if (edges.length === 0)
      return empty(
        "Nobody has been woken yet",
        "The graph is drawn from the runs on this log. For a chain of two agents, try:",
        "ampere demo",
      );
    const row = ({ source, trigger, agent, runs, failed }) => [
      source ?? h("span.muted", "outside, or a timer"),
      short(trigger),
      h("a.whole", { href: runsOf({ agent, trigger }) }, agent),
      number(runs),
      number(failed),
    ];
    const known = edges.filter(({ trigger }) => trigger); // erased events need not be alike
    return [
      known.length > 0 && h(".card.graph", draw(known)),
      table(["From", "Event", "Woke", "Runs|number", "Failed|number"], edges.map(row)),
    ];
  });
}
