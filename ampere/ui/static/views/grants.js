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
  const doubt = h("p.toned.warn", { role: "status" });
  who.oninput = () => {
    const typed = who.value.trim();
    const meant = view.info.agents.find((name) => name.toLowerCase() === typed.toLowerCase());
    fill(doubt, meant && meant !== typed && `Capitals count: the agent is named ${meant}.`);
  };
  const content = [
    field("Agent or plugin", who),
    doubt,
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
        button("New revocation", () => changeGrant(view, false)),
        button("New grant", () => changeGrant(view, true), "primary"),
      ),
    ),
    list,
    h(
      "p.muted",
      "Until they are revoked, every agent holds model:NAME for each of its models, and knowledge_query:agent and knowledge_query:key for its own memory.",
    ),
  );
  view.keepFresh(list, ["PermissionGranted", "PermissionRevoked", "AgentAdvanced"], async () => {
    const { grants } = await view.get("grants");
    if (grants.length === 0)
      return empty(
        "Nothing is granted",
        "A tool that requires a permission is withheld from the model until its agent holds it. A run's page shows what was withheld.",
      );
    const row = ({ subject, permission, granted, warning }) => [
      h("b", subject),
      h("code", permission),
      [
        badge(granted ? "granted" : "revoked", warning ? "warn" : granted ? "good" : "bad"),
        warning && h(".toned.warn", `But ${warning}`),
      ],
      h(
        "button.small",
        {
          "data-key": `${subject} ${permission}`,
          onclick: () => changeGrant(view, !granted, subject, permission),
        },
        granted ? "Revoke" : "Grant",
      ),
    ];
    return table(
      ["Agent or plugin|name", "Permission|wide", "Standing|wide", "|snug"],
      grants.map(row),
    );
  });
}
