// Starting a run by hand, from its event's schema.
import { parse, search } from "./kit/api.js";
import { fill, h } from "./kit/dom.js";
import { dialog, field, select } from "./kit/forms.js";
import { runAddress } from "./kit/widgets.js";

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

function blankOf(spec) {
  if ("default" in spec) return spec.default;
  return spec.const ?? spec.enum?.[0] ?? BLANKS[spec.type] ?? (spec.$ref ? {} : null);
}

const kindOf = (spec) =>
  spec.enum?.join(" or ") ??
  spec.anyOf?.map(kindOf).join(" or ") ??
  spec.type ??
  spec.$ref?.split("/").at(-1) ??
  "any";

export function startRun(view) {
  const { triggers } = view.info;
  const [fields, hint] = [
    h("textarea", { rows: 8, spellcheck: "false", autofocus: true }),
    h("span"),
  ];
  let type;
  function choose(chosen) {
    const { properties = {}, required = [] } = triggers[(type = chosen)];
    const specs = Object.entries(properties);
    const shown = specs.filter(([name, spec]) => required.includes(name) || "default" in spec);
    fields.value = JSON.stringify(
      Object.fromEntries(shown.map(([name, spec]) => [name, blankOf(spec)])),
      null,
      2,
    );
    fill(hint, specs.map(([name, spec]) => `${name}: ${kindOf(spec)}`).join("; "));
  }
  const names = Object.keys(triggers);
  choose(names[0]);
  const types = select(
    "Event",
    names.map((name) => [name, name]),
    type,
    choose,
  );
  dialog(
    "New run",
    [field("Event", types), field("Its fields, as JSON", fields, hint)],
    "Publish",
    async () => {
      const { runs } = await view.post("events", { type, data: parse(fields.value) });
      location.hash =
        runs.length === 1 ? runAddress(runs[0], { new: 1 }) : `#/runs${search({ trigger: type })}`;
    },
  );
}
