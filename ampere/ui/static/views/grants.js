// Who holds which permission.
import { fill, h } from "../kit/dom.js";
import { button, dialog, field } from "../kit/forms.js";
import { badge, empty, table } from "../kit/widgets.js";

export function changeGrant(view, granted, subject, permission) {
  const who = h("input", { required: true, value: subject, list: "agents" });
  const what = h("input", {
    required: true,
    value: permission,
    placeholder: "native_action:refund",
  });
  const content = [
    field("Agent or plugin", who),
    h(
      "datalist",
      { id: "agents" },
      view.info.agents.map((value) => h("option", { value })),
    ),
    field("Permission", what, "KIND:VALUE. It counts from the next call on."),
  ];
  const verb = granted ? "Grant" : "Revoke";
  dialog(`${verb} a permission`, content, verb, () =>
    view.post("grants", { subject: who.value.trim(), permission: what.value.trim(), granted }),
  );
}

export default function (view) {
  const list = h(".stack");
  view.root.classList.add("narrow");
  fill(
    view.root,
    h(
      "header",
      h("h1", "Grants"),
      h(
        ".actions",
        button("New grant", () => changeGrant(view, true), "primary"),
      ),
    ),
    list,
  );
  view.keepFresh(list, ["PermissionGranted", "PermissionRevoked"], async () => {
    const { grants } = await view.get("grants");
    if (grants.length === 0)
      return empty(
        "Nothing is granted",
        "A tool that requires a permission is withheld from the model until its agent holds it. A run's page shows what was withheld.",
      );
    const row = ({ subject, permission, granted }) => [
      h("b", subject),
      h("code", permission),
      granted ? badge("granted", "good") : badge("revoked", "bad"),
      button(
        granted ? "Revoke" : "Grant",
        () => changeGrant(view, !granted, subject, permission),
        "small",
      ),
    ];
    return table(["Agent or plugin", "Permission|wide", "Standing|snug", "|snug"], grants.map(row));
  });
}
