// The architectures on offer, and the dialogs that wake one.
import { button, dialog, field, fill, h, table } from "../../static/kit.js";

function forecast(homes) {
  const taken = homes.find(({ state }) => state && !["asleep", "crashed"].includes(state));
  if (taken) return `${taken.mind} is ${taken.state}, and cannot be woken.`;
  const named = (hasPast) =>
    homes
      .filter((home) => home.has_past === hasPast)
      .map((home) => home.mind)
      .join(", ");
  return [
    named(true) && `${named(true)} will wake remembering. `,
    named(false) && `${named(false)} will begin with no past.`,
  ];
}

export async function wakeAgain(view, mind, onWoken) {
  const said = await view.get("studio/homes", { mind }).then(
    ({ homes }) => forecast(homes),
    (error) => error.message,
  );
  dialog(`Wake ${mind}`, h("p", said), "Wake", async () =>
    onWoken((await view.post("studio/wake", { mind })).minds),
  );
}

function wake(view, { id, kind, name, origin, warnings }, onlyDry, onWoken) {
  const naming = h("input", { placeholder: name, maxlength: 200, oninput: foretell });
  const opening = h("textarea", { rows: 3 }, origin);
  const dry = h("input", {
    type: "checkbox",
    checked: onlyDry,
    disabled: onlyDry,
    onchange: foretell,
  });
  const [outcome, use] = [h("p", { role: "status" }), h("span")];
  const chosen = () => ({ architecture: id, name: naming.value, dry_run: dry.checked });
  let asking;

  async function foretell() {
    const mine = view.get("studio/homes", chosen()).catch((error) => ({ error }));
    asking = mine;
    const { homes, error } = await mine;
    if (asking !== mine) return;
    fill(outcome, error ? h("span.error", error.message) : h("b", forecast(homes)));
    const unused = "It has a past, so it will not perceive this. Another name makes a new mind.";
    fill(
      use,
      homes?.[0].has_past
        ? h("span.toned.warn", unused)
        : "The first thing that a new mind perceives.",
    );
  }

  const content = [
    warnings.map((warning) => h("p.toned.warn", warning)),
    field("Name", naming, "A name is a home: the same one wakes the same mind again."),
    kind !== "agent" && field("Origin", opening, use),
    h(
      "label.option",
      dry,
      h("span", "Dry run: a deterministic model, no network, and a home of its own"),
    ),
    outcome,
  ];
  dialog(`Wake ${id}`, content, "Wake", async () => {
    const given = { ...chosen(), origin: opening.value === origin ? "" : opening.value };
    await onWoken((await view.post("studio/wake", given)).minds);
  });
  foretell();
}

export async function architectures(view, onWoken) {
  const { architectures: all, only_dry: onlyDry } = await view.get("studio/architectures");
  const row = (each) => [
    each.id,
    each.kind,
    each.error
      ? h("span.toned.bad", each.error)
      : [h("span.muted", each.about), each.warnings.map((warning) => h("p.toned.warn", warning))],
    !each.error && button("Wake…", () => wake(view, each, onlyDry, onWoken), "small"),
  ];
  const columns = ["Architecture|name", "Kind|snug", "About|wide", "|snug"];
  return [h("h2", "Architectures"), table(columns, all.map(row))];
}
