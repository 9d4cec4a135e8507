// The architectures on offer, and the dialog that wakes one.
import { button, dialog, field, h, table } from "../../static/kit.js";

export async function architectures(view, onWoken) {
  const { architectures, only_dry: onlyDry } = await view.get("studio/architectures");

  function ask({ id, kind, name, origin, lived_in: homes }) {
    const naming = h("input", { placeholder: name, maxlength: 200 });
    const opening = h("textarea", { rows: 3 }, origin);
    const dry = h("input", { type: "checkbox", checked: onlyDry, disabled: onlyDry });
    const warning = homes.length
      ? `${homes.join(", ")} has lived before, and will wake remembering. Another name makes a new mind.`
      : "A name is a home: the same one wakes the same mind again.";
    const content = [
      field("Name", naming, warning),
      kind !== "agent" && field("Origin", opening, "The first thing that a new mind perceives."),
      h("label.option", dry, h("span", "Dry run: a deterministic model, and no network")),
    ];
    dialog(`Wake ${id}`, content, "Wake", async () => {
      const { minds } = await view.post("studio/wake", {
        architecture: id,
        name: naming.value,
        origin: opening.value === origin ? "" : opening.value,
        dry_run: dry.checked,
      });
      await onWoken(minds);
    });
  }

  const row = (each) => [
    each.id,
    each.kind,
    each.error ? h("span.toned.bad", each.error) : h("span.muted", each.about),
    !each.error && button("Wake…", () => ask(each), "small"),
  ];
  const columns = ["Architecture|snug", "Kind", "About|wide", ""];
  return [h("h2", "Architectures"), table(columns, architectures.map(row))];
}
