"""Commands for the named tokens that `serve` and `ui` accept."""

from typing import Annotated

import typer

from ampere.bus.storage.location import Location
from ampere.cli.output.terminal import complain, say, say_json, show_table
from ampere.cli.session import DEFAULT_DB, Db, Json, reading
from ampere.runtime.runtime import Runtime, engine_of

Name = Annotated[str, typer.Argument(help="Whose it is. Threads and approvals go under this name.")]


async def create(
    name: Name,
    scope: Annotated[
        list[str] | None,
        typer.Option(help="chat (the default), publish, answer, read or admin. May be repeated."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="Reach only this tenant's runs.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    scopes = [word.strip() for given in scope or ["chat"] for word in given.split(",")]
    is_new = not Location(db).holds_a_log()
    async with Runtime(db) as runtime:
        tokens = engine_of(runtime).tokens
        is_first = not tokens.are_required
        print(await tokens.issue(name, scopes, tenant))
    if is_first:
        log = f"the {'new ' * is_new}log {Location(db)}"
        complain(f"servers on {log} now ask everyone for a token, also on loopback", "note")


async def listing(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """List the tokens' names, scopes and tenants."""
    async with reading(db) as runtime:
        found = list(engine_of(runtime).tokens.current.values())
    for token in found if as_json else ():
        say_json(token.model_dump(exclude={"digest"}))
    if not as_json:
        rows = [(token.name, ", ".join(token.scopes), token.tenant or "") for token in found]
        show_table(("name", "scopes", "tenant"), rows, "There are no tokens.")


async def revoke(name: Name, db: Db = DEFAULT_DB) -> None:
    """Refuse a token from now on. A new one of the same name has the same threads."""
    async with reading(db) as runtime:
        await engine_of(runtime).tokens.revoke(name)
    say(f"The token of {name} is revoked.")
