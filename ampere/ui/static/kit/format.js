// Numbers, times and values as people read them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 90e3) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 5400e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${(ms / 3600e3).toFixed(1)} h` : `${Math.round(ms / 86400e3)} days`;
}

export function dollars(value) {
  if (value == null) return "unknown";
  const maximumFractionDigits = value >= 1 ? 2 : value >= 0.001 ? 4 : 8;
  return value.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits });
}

// A sum of calls, of which some may have no known price. Unknown is never shown as zero.
export function cost(sum) {
  if (!sum.unpriced) return dollars(sum.dollars);
  return sum.unpriced === sum.calls ? "unknown" : `${dollars(sum.dollars)} + unknown`;
}

// The shares of a trace's team, as one such sum.
export function teamTotal(team) {
  const sum = (part) => team.reduce((total, share) => total + part(share), 0);
  return {
    calls: sum(({ calls }) => calls),
    input_tokens: sum(({ usage }) => usage.input_tokens),
    output_tokens: sum(({ usage }) => usage.output_tokens),
    dollars: sum(({ usage }) => usage.cost ?? 0),
    unpriced: sum(({ calls, usage }) => (usage.cost == null ? calls : 0)),
  };
}

export const tokens = (usage) => `${number(usage.input_tokens)} → ${number(usage.output_tokens)}`;

// The share of the input that came from the provider's cache.
export const cached = ({ cached_tokens = 0, input_tokens }) =>
  `${Math.round((100 * cached_tokens) / (input_tokens || 1))}%`;

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat([], {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});

export const clock = (iso) => CLOCK.format(new Date(iso));

export const moment = (iso) => DATE.format(new Date(iso));

// With its date, unless that is today.
export function time(iso) {
  return new Date(iso).toDateString() === new Date().toDateString() ? clock(iso) : moment(iso);
}

export function brief(value, length = 160) {
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const line = text
    .slice(0, 4 * length)
    .replace(/\s+/g, " ")
    .trim();
  return line.length > length ? `${line.slice(0, length - 1)}…` : line;
}
