"""Commands for permissions, and the plugins that want them."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ampere.bus.storage.location import Location
from ampere.cli.app_loader import App
from ampere.cli.output.render import aside
from ampere.cli.output.terminal import complain, say, say_json, show_table
from ampere.cli.session import DEFAULT_DB, Db, Json, reading
from ampere.plugins import plugin as discovery
from ampere.plugins.permissions.gate import standing
from ampere.plugins.permissions.grants import Grants
from ampere.plugins.permissions.kinds import Permission
from ampere.plugins.plugin import BrokenPlugin, Plugin
from ampere.runtime.runtime import Runtime, engine_of
from ampere.runtime.standings import standings

Subject = Annotated[str, typer.Argument(help="An agent's name, or a plugin's id.")]
PermissionText = Annotated[
    str, typer.Argument(metavar="KIND:VALUE", help="For example native_action:refund.")
]

_STANDINGS = {True: "granted", False: "revoked", None: "not granted"}


async def grant(subject: Subject, permission: PermissionText, db: Db = DEFAULT_DB) -> None:
    """Give an agent or a plugin a permission."""
    parsed, is_new = Permission.parse(permission), not Location(db).holds_a_log()
    async with Runtime(db) as runtime:
        await runtime.grant(subject, parsed)
        found = standings(engine_of(runtime))
    say(f"{subject} now holds {parsed}" + f", in the new log {Location(db)}" * is_new + ".")
    for each in found:
        if each.warning and (each.subject, each.permission) == (subject, str(parsed)):
            complain(each.warning, "note")


async def revoke(subject: Subject, permission: PermissionText, db: Db = DEFAULT_DB) -> None:
    """Take a permission away, from the next call on."""
    parsed = Permission.parse(permission)
    async with reading(db) as runtime:
        held = standing(parsed, engine_of(runtime).services.grants.of(subject))
        await runtime.revoke(subject, parsed)
    say(f"{subject} is now denied {parsed}.")
    if not held:
        complain("it had no such grant of its own; `ampere grants` lists them", "note")


async def grants(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """List what is granted and what is revoked."""
    async with reading(db) as runtime:
        found = standings(engine_of(runtime))
    for each in found if as_json else ():
        say_json(each.as_json())
    if not as_json:
        rows = [
            (
                it.subject,
                it.permission,
                ", but ".join(filter(None, [_STANDINGS[it.granted], it.warning])),
            )
            for it in found
        ]
        show_table(("subject", "permission", "standing"), rows, "Nothing is granted.")


async def plugins(
    app: Annotated[
        str | None, typer.Argument(help="Also the plugins of this app's agents.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the installed plugins, with what each wants and what it has."""
    async with Runtime(db if Location(db).holds_a_log() else ":memory:") as runtime:
        granted = engine_of(runtime).services.grants
    for row in _listing(app, granted):
        if as_json:
            say_json(row)
        elif "error" in row:
            say((row["id"], "bold"), " ", (row["error"], "red"))
        else:
            user = f"as used by {row['agent']}" if row["agent"] else ""
            say((row["id"], "bold"), aside(row["version"], user), f"  {row['description']}")
            say(("  tools ", "dim"), ", ".join(row["tools"]) or "listed on connecting")
            for permission, state in row["wants"].items():
                colour = "green" if state == "granted" else "red"
                say(("  wants ", "dim"), f"{permission}  ", (state, colour))
            for state in ("has", "revoked"):
                for permission in row[state]:
                    say((f"  {state:<5} ", "dim"), permission)


def _listing(app: str | None, granted: Grants) -> Iterator[dict[str, Any]]:
    used = [(p, b.name) for b in (App(app).specs if app else ()) for p in b.plugins]
    for plugin, agent in used:
        yield _describe(plugin, agent, granted)
    for name in discovery.installed():
        try:
            if all(plugin.manifest.id != name for plugin, _ in used):
                yield _describe(discovery.load(name), None, granted)
        except BrokenPlugin as error:
            yield {"id": name, "error": str(error)}


def _describe(plugin: Plugin, agent: str | None, granted: Grants) -> dict[str, Any]:
    manifest, tools = plugin.manifest, discovery.tools_of(plugin)
    held = granted.of(agent or "", manifest.id)
    wanted = [*manifest.requires, *(p for tool in tools for p in tool.policy.requires)]
    return {
        **{name: getattr(manifest, name) for name in ("id", "name", "version", "description")},
        "agent": agent,
        "tools": [tool.name for tool in tools],
        "wants": {str(permission): _STANDINGS[standing(permission, held)] for permission in wanted},
        "has": sorted(name for name, is_held in held.items() if is_held),
        "revoked": sorted(name for name, is_held in held.items() if not is_held),
    }
