// Boxes and arrows, from left to right.
import { h, svg } from "./dom.js";
import { number } from "./format.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [148, 48, 204, 84, 24];

// Each node goes one column past the furthest that leads to it, leaving out edges that loop back.
function place(nodes) {
  const [order, seen] = [[], new Set()];
  function visit(node) {
    if (seen.has(node)) return;
    seen.add(node);
    for (const next of node.next.keys()) visit(next);
    order.unshift(node);
  }
  [...nodes.filter((node) => node.isFirst), ...nodes].forEach(visit);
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

// Long names often differ only at their ends.
function shortened(name) {
  const letters = [...name];
  return letters.length > 16
    ? `${letters.slice(0, 7).join("")}…${letters.slice(-8).join("")}`
    : name;
}

// `taken` has the places of the counts so far, and a new one moves clear of them.
function drawEdge(from, to, runs, taken) {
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
  const collides = ({ x, y }) => Math.abs(x - label.x) < 30 && Math.abs(y - label.y) < 13;
  while (runs && taken.some(collides)) label.y += 13;
  if (runs) taken.push(label);
  return [
    svg(`path.edge.${isNeighbour ? "" : "far"}`, { d, "marker-end": "url(#arrow)" }),
    runs && svg("text.note.count", label, number(runs)),
  ];
}

function drawNode({ kind, name, note, href, tone, x, y }) {
  return svg(
    `a.${kind}.${tone ?? ""}`,
    { href, "data-key": `${kind} ${name}` },
    svg("title", name),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: kind === "event" ? HEIGHT / 2 : 7 }),
    svg("text.name", { x: x + WIDTH / 2, y: y + 21 }, shortened(name)),
    svg("text.note", { x: x + WIDTH / 2, y: y + 37 }, note),
  );
}

// A node's `next` maps each node that it leads to onto a count for that arrow, or null.
export function diagram(nodes) {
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
  const taken = [];
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      style: { width: "100%", minWidth: `${0.85 * width}px`, maxWidth: `${width}px` },
    },
    svg("marker", arrow, svg("path", { d: "M0 0 8 4 0 8z" })),
    nodes.map((from) => [...from.next].map(([to, runs]) => drawEdge(from, to, runs, taken))),
    nodes.map(drawNode),
  );
  return h(".card.graph", picture);
}
