// A warning about runs that look alive, though no process is executing them.
import { h } from "./kit/dom.js";
import { runLink } from "./kit/widgets.js";

const MOST_NAMED = 10;

// For the runs that match any of these filters of the list.
export async function unattended(view, ...filters) {
  const pages = await Promise.all(
    filters.map((filter) => view.get("runs", { status: "running", ...filter })),
  );
  const all = pages.flatMap(({ runs }) => runs);
  const alone = [...new Set(all.filter((run) => run.unattended).map(({ id }) => id))];
  const named = alone.slice(0, MOST_NAMED).map((id) => [runLink(id), " "]);
  const rest =
    (pages.some(({ more }) => more) || alone.length > MOST_NAMED) &&
    h("a", { href: "#/runs?status=running" }, "and others");
  const advice = h("p", "To carry them on: ", h("code", "ampere resume APP"));
  return (
    alone.length > 0 &&
    h(".card.toned.warn", h("p", "No process is executing these runs: ", named, rest), advice)
  );
}
