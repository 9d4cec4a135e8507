// Which event woke which agent, from left to right.
import { search } from "../kit/api.js";
import { diagram } from "../kit/diagram.js";
import { fill, h } from "../kit/dom.js";
import { count, number } from "../kit/format.js";
import { empty, table } from "../kit/widgets.js";

const runsOf = (filter) => `#/runs${search({ ...filter, forks: false })}`;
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
    event.isFirst ||= source === null;
    if (source !== null) node("agent", source).next.set(event, null);
    woken.runs += runs;
    woken.failed += failed;
  }
  return [...nodes.values()];
}

function labelled(node) {
  const { kind, name, runs, failed, isFirst } = node;
  const note =
    kind === "agent"
      ? count(runs, "run") + (failed ? `, ${number(failed)} failed` : "")
      : `event${isFirst ? ", from outside" : ""}`;
  const href = runsOf(kind === "agent" ? { agent: name } : { trigger: name });
  return Object.assign(node, { name: short(name), note, href });
}

export default function (view) {
  const content = h(".stack");
  fill(
    view.root,
    h("header", h("h1", "Graph"), h("span.muted", "Which event woke which agent, forks aside")),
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
      h(
        "a.whole",
        { href: runsOf({ agent, trigger, source, outside: source === null || null }) },
        agent,
      ),
      number(runs),
      number(failed),
    ];
    const known = edges.filter(({ trigger }) => trigger); // erased events need not be alike
    return [
      known.length > 0 && diagram(build(known).map(labelled)),
      table(["From", "Event", "Woke", "Runs|number", "Failed|number"], edges.map(row)),
    ];
  });
}
