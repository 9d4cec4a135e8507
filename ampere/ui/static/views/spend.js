// What model calls have consumed, over time, and how the budgets stand.
import { barChart } from "../kit/charts.js";
import { fill, h } from "../kit/dom.js";
import * as format from "../kit/format.js";
import { select, tenantFilter } from "../kit/forms.js";
import { unfolding } from "../kit/paging.js";
import { empty, figures, section, table } from "../kit/widgets.js";

const [HOUR, DAY] = [3600e3, 86400e3];
const RANGES = {
  hours: { title: "Last 48 hours", by: "hour", step: HOUR, steps: 48 },
  month: { title: "Last 30 days", by: "day", step: DAY, steps: 30 },
  year: { title: "Last 365 days", by: "day", step: DAY, steps: 365 },
  all: { title: "All time", by: "month" },
};
const MEASURES = {
  dollars: { title: "Cost", of: (sum) => sum.dollars, format: format.dollars },
  tokens: {
    title: "Tokens",
    of: (sum) => sum.input_tokens + sum.output_tokens,
    format: format.number,
  },
  calls: { title: "Calls", of: (sum) => sum.calls, format: format.number },
};
const GROUPS = { agent: { title: "By agent" }, model: { title: "By model" } };
const TENANTS = { tenant: { title: "By tenant" } };
const MOST_SERIES = 6;
const MOST_ROWS = 200;

function total(rows) {
  const names = ["calls", "input_tokens", "cached_tokens", "output_tokens", "dollars", "unpriced"];
  return Object.fromEntries(
    names.map((name) => [name, rows.reduce((sum, row) => sum + row[name], 0)]),
  );
}

function monthsSince(first) {
  const [months, now] = [[], new Date().toISOString().slice(0, 7)];
  for (
    const day = new Date(first ?? now);
    !(months.at(-1) >= now);
    day.setUTCMonth(day.getUTCMonth() + 1)
  )
    months.push(day.toISOString().slice(0, 7));
  return months;
}

function periodsOf({ by, step, steps }) {
  const period = (back) =>
    new Date(Date.now() - back * step).toISOString().slice(0, by === "hour" ? 13 : 10);
  return Array.from({ length: steps }, (_, index) => period(steps - 1 - index));
}

function chart(groups, periods, measure, unpriced) {
  const rest = groups.slice(MOST_SERIES).flatMap(([, rows]) => rows);
  const series = [...groups.slice(0, MOST_SERIES), ...(rest.length ? [["others", rest]] : [])].map(
    ([name, rows]) => {
      const byPeriod = Map.groupBy(rows, (row) => row.period);
      return {
        name,
        values: periods.map((period) => measure.of(total(byPeriod.get(period) ?? []))),
      };
    },
  );
  const labels = periods.map((period) =>
    period.length === 7 ? period : period.slice(5).replace(/T(\d\d)/, " $1:00"),
  );
  const isPartial = measure === MEASURES.dollars && unpriced > 0;
  const without = isPartial ? `, without ${format.count(unpriced, "call")} of unknown cost` : "";
  return barChart({
    title: `${measure.title}, in UTC${without}`,
    labels,
    series,
    format: measure.format,
  });
}

function budget({ budget, used, cap }) {
  const share = Math.max(
    ...Object.entries(cap).map(([name, most]) =>
      most === null ? 0 : most ? used[name] / most : 1,
    ),
  );
  const words = [format.count(used.calls, "call"), format.count(used.tokens, "token")];
  // A budget counts an unknown cost as nothing, so the sum is true only of what it holds to a cap.
  if (cap.dollars !== null) words.push(format.dollars(used.dollars));
  return [
    budget,
    words.join(", "),
    h("meter", { value: share, high: 0.8, optimum: 0, "aria-label": "Share used" }),
    `${Math.round(100 * share)}%`,
  ];
}

export default function (view) {
  const [content, controls] = [h(".stack"), h(".actions")];
  const ofTenant = tenantFilter(view, (changes) => refresh(changes));
  const groupings = { ...GROUPS, ...(ofTenant && TENANTS) };
  fill(view.root, h("header", h("h1", "Spend"), h(".actions", ofTenant, controls)), content);
  const billed = ["ModelReplied", "ModelFailed", "ModelRetried", "ModelCharged", "TextEmbedded"];
  const refresh = view.keepFresh(content, billed, async () => {
    const chosen = (name, among, otherwise) =>
      Object.hasOwn(among, view.query[name]) ? view.query[name] : otherwise;
    const range = chosen("range", RANGES, "hours");
    const recent = range === "all" ? null : periodsOf(RANGES[range]);
    const by = chosen("by", groupings, "agent");
    const spent = await view.get("spend", {
      by: RANGES[range].by,
      since: recent?.[0].slice(0, 10),
      tenant: view.query.tenant,
      by_tenant: by === "tenant",
    });
    const periods = recent ?? monthsSince(spent.rows[0]?.period);
    const rows = spent.rows.filter((row) => row.period >= periods[0]);
    const sum = total(rows);
    const measure = chosen("measure", MEASURES, sum.dollars ? "dollars" : "tokens");
    const menu = (name, among, value) =>
      select(
        { measure: "Measure", by: "Grouping", range: "Time" }[name],
        Object.entries(among).map(([key, { title }]) => [key, title]),
        value,
        (key) => refresh({ [name]: key }),
      );
    // Drawing the menus again would close one that is open.
    if (controls.contains(document.activeElement)) controls.firstChild.value = measure;
    else
      fill(
        controls,
        menu("measure", MEASURES, measure),
        menu("by", groupings, by),
        menu("range", RANGES, range),
      );
    const budgets =
      spent.budgets.length > 0 &&
      section("Budgets", table(["Budget", "Used", "", "|number"], spent.budgets.map(budget)));
    if (rows.length === 0)
      return [
        empty(
          "Nothing was spent in this time",
          "Choose a longer one above. Every answered model call is counted here, by the hour.",
        ),
        budgets,
      ];
    const size = ([, group]) => MEASURES[measure].of(total(group));
    const named = Map.groupBy(rows, (row) => row[by] || `(no ${by})`);
    const groups = [...named].sort((a, b) => size(b) - size(a));
    const line = ([name, group]) => {
      const own = total(group);
      return [
        name,
        ...[own.calls, own.input_tokens].map(format.number),
        format.cached(own),
        format.number(own.output_tokens),
        format.cost(own),
      ];
    };
    const [shown, more] = unfolding(view, refresh, "shown", groups.length, MOST_ROWS);
    return [
      h(
        ".card",
        figures({
          Cost: format.cost(sum),
          "Answered calls": format.number(sum.calls),
          Tokens: format.tokens(sum),
          "Input from the cache": sum.cached_tokens > 0 && format.cached(sum),
          "Calls with no known price": sum.unpriced > 0 && format.number(sum.unpriced),
        }),
      ),
      chart(groups, periods, MEASURES[measure], sum.unpriced),
      table(
        [
          { agent: "Agent", model: "Model", tenant: "Tenant" }[by],
          "Answered calls|number",
          "Tokens in|number",
          "Cached|number",
          "Tokens out|number",
          "Cost|number",
        ],
        groups.slice(0, shown).map(line),
      ),
      more,
      budgets,
    ];
  });
}
