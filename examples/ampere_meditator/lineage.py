"""A mind's past, read from the log: where a memory came from, forks, and retirement."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ampere import Runtime, UsageError
from ampere_meditator import git
from ampere_meditator.architecture import DRY
from ampere_meditator.archml.elements import suggestion
from ampere_meditator.chronicle import Chronicle, State, lines, memories, minds
from ampere_meditator.events import Inherited, Remembered, Retired
from ampere_meditator.files import slug
from ampere_meditator.recollection import Recollection, Row
from ampere_meditator.vault import GRAVEYARD, check_apart, kept_in, read_manifest, write_manifest
from ampere_meditator.words import stems

_MOST_SOURCES = 10
_MOST_WORDS = 1_000_000  # characters


@dataclass(frozen=True)
class Source:
    """A burst, with whatever the mind perceived at its start. `ampere trace` takes its `run`."""

    mind: str
    burst: int
    run: str
    text: str


@dataclass(frozen=True)
class Provenance:
    """The first memory to hold some words, and the `bursts` that it was made from.

    `sources` are those of them most like the words. A memory that came from a file has none.
    """

    kind: str
    name: str
    text: str
    run: str | None
    bursts: range
    sources: list[Source]


async def known(runtime: Runtime[Any], mind: str) -> tuple[Recollection, State]:
    kept = Recollection(runtime, mind)
    if (state := await kept.state()).life is None:
        names = [row["mind"] for row in await runtime.query(Chronicle, sa.select(minds.c.mind))]
        raise UsageError(f"this log has no mind {mind}; {suggestion(mind, names)}")
    return kept, state


async def why(runtime: Runtime[Any], mind: str, words: str) -> Provenance:
    kept, state = await known(runtime, mind)
    holds = [
        column.icontains(words.strip(), autoescape=True) for column in memories.c["text", "name"]
    ]
    first = memories.select().filter_by(mind=mind).where(sa.or_(*holds), memories.c.text != "")
    for row in await kept.rows(first.order_by(memories.c.position, memories.c.number).limit(1)):
        if state.parent and row["burst"] <= state.forked_at and not row["run"]:
            return await why(runtime, state.parent, words)
        sources = await _sources(kept, row["first"], row["last"])
        alike = sorted(sources, key=lambda source: -len(stems(source.text) & stems(words)))
        shown = sorted(alike[:_MOST_SOURCES], key=lambda source: source.burst)
        bursts = range(row["first"], row["last"] + 1 if sources else 0)
        return Provenance(row["kind"], row["name"], row["text"], row["run"], bursts, shown)
    raise UsageError(f"no memory of {mind} has the words {words[:80]!r}")


async def _sources(kept: Recollection, first: int, last: int) -> list[Source]:
    state, sources = await kept.state(), []
    if state.parent and first <= state.forked_at and last:
        parent = Recollection(kept.source, state.parent)
        sources = await _sources(parent, min(first, state.forked_at), min(last, state.forked_at))
    # The words of an imported tail come before the first burst, and a fork's are its parent's.
    bursts = lines.c.burst.between(0 if first == 1 else first, last)
    within = kept.lines().where(bursts, lines.c.length > 0).order_by(lines.c.number)
    rows = [
        row for row in await kept.rows(within) if row["kind"] != "inherited" or not state.parent
    ]
    rows = rows if last else []
    for burst, group in groupby(rows, lambda row: row["burst"]):
        parts = [*group]
        run = next((row["run"] for row in parts if row["kind"] == "thought"), "")
        sources.append(Source(kept.mind, burst, run, "".join(row["text"] for row in parts).strip()))
    return sources


async def fork(runtime: Runtime[Any], vault: Path, mind: str, at: int | None, name: str) -> str:
    """A new mind with all that `mind` had after the burst `at`. Returns its home's name."""
    kept, state = await known(runtime, mind)
    last = state.bursts - state.thinking
    at = last if at is None else at
    home = "/".join(map(slug, name.split("/")))
    if mind.startswith(DRY):  # while a resident's fork may be dry, to try something out
        home = DRY + home.removeprefix(DRY)
    if not all(home.removeprefix(DRY).split("/")) or home.count("/") > 1:
        raise UsageError("a fork needs a name with a letter or a digit in it")
    if state.parent and at <= state.forked_at:
        return await fork(runtime, vault, state.parent, at, home)
    if (await Recollection(runtime, home).state()).life or (vault / home).exists():
        raise UsageError(f"there is a mind named {home} already")
    check_apart(vault, home)
    ends = await kept.rows(kept.lines("thought").filter_by(burst=at))
    if not ends:
        raise UsageError(f"{mind} has no finished burst {at} on this log; its last is {last}")
    then = await _memories_at(kept, ends[0]["position"])
    for row in then.values():
        if row["kind"] not in ("story", "recent"):
            fields = {key: row[key] for key in ("kind", "name", "text", "pinned", "first", "last")}
            await runtime.publish(Remembered(mind=home, **fields))
    recent, end = then["recent", ""], ends[0]["end"]
    clearings = kept.lines("cleared").where(lines.c.burst <= at).order_by(lines.c.number.desc())
    floors = [row["end"] for row in await kept.rows(clearings.limit(1))]
    words = await kept.passage(max(recent["through"], end - _MOST_WORDS, *floors), end)
    inherited = Inherited(
        mind=home,
        story=then["story", ""]["text"],
        recent=recent["text"],
        words=words.text,
        folds=recent["fold"],
        bursts=at,
        parent=mind,
        identity=state.identity,
        saved_at=datetime.fromisoformat(ends[0]["time"]),
    )
    await runtime.publish(inherited)
    return home


async def _memories_at(kept: Recollection, position: int) -> dict[tuple[str, str], Row]:
    latest = (
        sa.select(sa.func.max(memories.c.number))
        .where(memories.c.mind == kept.mind, memories.c.position <= position)
        .group_by(memories.c.kind, memories.c.name)
    )
    then = memories.select().where(memories.c.number.in_(latest)).order_by(memories.c.number)
    return {(row["kind"], row["name"]): row for row in await kept.rows(then)}


async def retire(runtime: Runtime[Any], vault: Path, mind: str, reason: str) -> Path:
    """Move a home to the graveyard, with a record of why. Nothing is deleted."""
    if (await known(runtime, mind))[1].retired:
        raise UsageError(f"{mind} is retired already")
    home, today = vault / mind, datetime.now(UTC)
    grave = vault / GRAVEYARD / f"{mind}-{today:%Y-%m-%d-%H%M%S}"
    with git.claim(vault, mind):
        if not home.is_dir():
            raise UsageError(f"{mind} has no home in {vault}: it never woke, or not there")
        ending = {"status": "retired", "retiredAt": today.isoformat(), "reason": reason}
        write_manifest(home, read_manifest(home) | ending)
        await runtime.publish(Retired(mind=mind, reason=reason, grave=grave.name))
        grave.parent.mkdir(parents=True, exist_ok=True)
        home.rename(grave)
        await asyncio.to_thread(git.commit, vault, [home, *kept_in(grave)], f"{mind}: retire")
    return grave
