// Starting a run by hand, from its event's schema.
import { parse, search } from "./kit/api.js";
import { fill, h } from "./kit/dom.js";
import { dialog, field, select } from "./kit/forms.js";
import { runAddress } from "./kit/widgets.js";

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

// `within` has the definitions that are being filled in, since one may contain itself.
function blankOf(spec, definitions, within = []) {
  if ("default" in spec) return spec.default;
  const name = spec.$ref?.split("/").at(-1);
  if (name)
    return within.includes(name)
      ? null
      : blankOf(definitions[name], definitions, [...within, name]);
  const inner = (each) => blankOf(each, definitions, within);
  const [first] = spec.anyOf ?? spec.oneOf ?? [];
  if (first) return inner(first);
  if (spec.items?.$ref) return [inner(spec.items)].filter((item) => item !== null);
  if (!spec.properties) return spec.const ?? spec.enum?.[0] ?? BLANKS[spec.type] ?? null;
  const shown = Object.entries(spec.properties).filter(
    ([field, its]) => spec.required?.includes(field) || "default" in its,
  );
  return Object.fromEntries(shown.map(([field, its]) => [field, inner(its)]));
}

// Each definition is spelled out once, and after that is only `named`.
function kindOf(spec, definitions, named) {
  const inner = (each) => kindOf(each, definitions, named);
  const name = spec.$ref?.split("/").at(-1);
  if (named.has(name)) return name;
  if (name) return kindOf(definitions[name], definitions, named.add(name));
  if (spec.items) return `[${inner(spec.items)}]`;
  const fields = Object.entries(spec.properties ?? {});
  if (fields.length) return `{${fields.map(([key, its]) => `${key}: ${inner(its)}`).join(", ")}}`;
  const choices = spec.enum ?? (spec.anyOf ?? spec.oneOf)?.map(inner);
  return choices?.join(" or ") ?? spec.format ?? spec.type ?? "any";
}

export function startRun(view) {
  const { triggers } = view.info;
  const [fields, hint] = [
    h("textarea", { rows: 8, spellcheck: "false", autofocus: true }),
    h("span"),
  ];
  const typed = new Map();
  let type;
  function choose(chosen) {
    typed.set(type, fields.value);
    type = chosen;
    const schema = triggers[type];
    fields.value = typed.get(type) ?? JSON.stringify(blankOf(schema, schema.$defs) ?? {}, null, 2);
    fill(hint, kindOf(schema, schema.$defs, new Set()));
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
      const { runs, declined } = await view.post("events", { type, data: parse(fields.value) });
      if (runs.length === 0)
        throw new Error(
          `It was published, but ${declined.join(" and ")} declined it, so no run starts.`,
        );
      location.hash =
        runs.length === 1 ? runAddress(runs[0], { new: 1 }) : `#/runs${search({ trigger: type })}`;
    },
  );
}
