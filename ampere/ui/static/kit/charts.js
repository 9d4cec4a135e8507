// Charts in SVG, drawn afresh at each width so that their text keeps its size.
import { fill, h, svg } from "./dom.js";
import { number } from "./format.js";

const HEIGHT = 240;
const MARGIN = { top: 10, right: 12, bottom: 24, left: 64 };
const FLOOR = HEIGHT - MARGIN.bottom;
const COLOURS = 7;

const colour = (index) => `var(--series-${index % COLOURS})`;

function ticksUpTo(most) {
  const rough = (most || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, index) => index * step);
}

// `shapes` is given the scales: `x` takes an index, `y` a value, and `slot` is one index's width.
function chart({ title, labels, series, markName, format = number }, most, shapes) {
  const ticks = ticksUpTo(most);
  const y = (value) => FLOOR - (value / ticks.at(-1)) * (FLOOR - MARGIN.top);
  function draw(width) {
    const slot = (width - MARGIN.left - MARGIN.right) / labels.length;
    const x = (index) => MARGIN.left + (index + 0.5) * slot;
    const every = Math.ceil(90 / slot);
    return svg(
      "svg",
      { width, height: HEIGHT, role: "img", "aria-label": title },
      ticks.map((tick) => [
        svg("line.grid", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: MARGIN.left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
      ]),
      labels.map(
        (label, index) =>
          index % every === 0 &&
          svg("text", { x: x(index), y: HEIGHT - 6, "text-anchor": "middle" }, label),
      ),
      shapes({ x, y, slot, format }),
    );
  }
  const frame = h("div", { style: { height: `${HEIGHT}px`, overflow: "hidden" } });
  new ResizeObserver(
    ([{ contentRect }]) => contentRect.width && fill(frame, draw(contentRect.width)),
  ).observe(frame);
  const legend = series.map(({ name }, index) =>
    h("span", h("i", { style: { background: colour(index) } }), name),
  );
  return h(
    ".card.chart.stack",
    h("h2", title),
    frame,
    h(".legend", legend, markName && h("span", h("i.mark"), markName)),
  );
}

// Stacked bars. Each of `series` is {name, values}, with a value for each of `labels`.
export function barChart(options) {
  const { labels, series } = options;
  const below = (index, depth) =>
    series.slice(0, depth).reduce((sum, { values }) => sum + values[index], 0);
  const most = Math.max(...labels.map((_, index) => below(index, series.length)));
  return chart(options, most, ({ x, y, slot, format }) => {
    const width = Math.min(48, slot * 0.75);
    return series.map(({ name, values }, depth) =>
      values.map((value, index) => {
        const top = y(below(index, depth + 1));
        const box = {
          x: x(index) - width / 2,
          y: top,
          width,
          height: y(below(index, depth)) - top,
        };
        const tip = svg("title", `${labels[index]}, ${name}: ${format(value)}`);
        return value > 0 && svg("rect.column", { ...box, style: { fill: colour(depth) } }, tip);
      }),
    );
  });
}

// Lines from zero up to `most`. Where `marks` has a text for a label, a dashed line stands there.
export function lineChart(options) {
  const {
    series,
    marks = [],
    most = Math.max(...series.flatMap(({ values }) => values)),
  } = options;
  return chart(options, most, ({ x, y }) => [
    marks.map(
      (text, index) =>
        text &&
        svg(
          "line.mark",
          { x1: x(index), x2: x(index), y1: MARGIN.top, y2: FLOOR },
          svg("title", text),
        ),
    ),
    series
      .map(({ name, values }, order) => {
        const points = values.map((value, index) => `${x(index)},${y(value)}`);
        const style = {
          stroke: colour(order),
          strokeWidth: points.length === 1 ? 6 : order ? 1.3 : 2.5,
        };
        return svg(
          "polyline",
          { points: [points[0], ...points].join(" "), style },
          svg("title", name),
        );
      })
      .reverse(),
  ]);
}
