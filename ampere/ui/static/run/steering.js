// Retrying, forking and cancelling.
import { h } from "../kit/dom.js";
import { dialog, field } from "../kit/forms.js";
import { runAddress } from "../kit/widgets.js";

const outside = ({ parent }) => (parent?.kind === "hook" ? outside(parent) : parent);

// A call made inside a tool goes with that tool, and so does its approval.
export const canForkAt = (row) =>
  ["phase", "model", "tool", "question"].includes(row.kind) && !outside(row)?.depth;

// Without a `row`, the fork starts at the first model or tool call.
export function fork(view, { run, agent }, row) {
  if (!view.info.loaded.includes(agent)) {
    return dialog("A fork needs the agent's code", [
      h("p", `Start the server with the file or module that defines ${agent}:`),
      h("code", "ampere ui APP"),
    ]);
  }
  const model = h("input", { placeholder: "The run's own, or such as ollama_chat/qwen3" });
  const result = h("textarea", { rows: 4 });
  const content = [
    h(
      "p.muted",
      "All before this step is served from the record, and the rest runs with today's code. A tool that is not read-only asks first.",
    ),
    field("Model (optional)", model),
    ["model", "tool"].includes(row?.kind) &&
      field(
        "Replace this step's result (optional)",
        result,
        "Text where the step gives text, and otherwise JSON.",
      ),
  ];
  dialog(row ? `Fork at ${row.call}` : "Fork from the first call", content, "Fork", async () => {
    const changes = {
      at: row?.call,
      model: model.value.trim() || undefined,
      result_text: result.value || undefined,
    };
    location.hash = runAddress((await view.post(`runs/${run}/fork`, changes)).id);
  });
}

// Without `at`, it goes on from the call that failed.
export function retry(view, { run }, at) {
  const what = at
    ? "This call and all after it are made again. An effect that would be repeated asks a person first."
    : "It goes on from the call that failed. No finished call is made again.";
  const content = h("p", `${what} It runs with today's code, and its output wakes other agents.`);
  dialog(at ? `Retry from ${at}` : "Retry this run", content, "Retry", () =>
    view.post(`runs/${run}/retry`, { at }),
  );
}

export async function retryFailed(view, filters) {
  const { runs } = await view.post("runs/retry", { ...filters, dry_run: true });
  const title = `Retry ${runs.length} failed run${runs.length === 1 ? "" : "s"}`;
  const content = h(
    "p",
    "Every failed run that matches the filters, on any page, goes on from the call that failed. Forks are left out, and a run that another asked is retried by its asker.",
  );
  dialog(title, content, runs.length > 0 && "Retry", async () => {
    const reasons = Object.values((await view.post("runs/retry", filters)).skipped);
    const shown = reasons.map((reason) => h("p", reason));
    if (reasons.length > 0) dialog(`${reasons.length} could not be retried`, shown);
  });
}

export function cancel(view, { run }) {
  const reason = h("input");
  const content = field(
    "Reason (optional)",
    reason,
    "The run stops for good, and its open questions close.",
  );
  dialog("Cancel this run", content, "Cancel the run", () =>
    view.post(`runs/${run}/cancel`, { reason: reason.value || undefined }),
  );
}
