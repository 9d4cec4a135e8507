"""The elements that keep things: the tiers of memory, and the scribe."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from ampere import Context, ModelError
from ampere.plugins import FileRead, FileWrite, Permission
from ampere_meditator.archml.references import OFF
from ampere_meditator.archml.values import Count, Duration
from ampere_meditator.chronicle import memories
from ampere_meditator.events import Consolidated, Remembered, Stirred, Worked
from ampere_meditator.files import slug
from ampere_meditator.parts.base import Component, Observer
from ampere_meditator.recollection import Recollection
from ampere_meditator.words import clipped

OVERSHOOT = 1.2

_PASSES = 4
_LONGEST_FILE = 50_000
_FILES_SHOWN = 60


class Keeper(Component):
    """A folder of its own choosing needs a grant, and without one it keeps to the home."""

    essential_needs = False

    def written_folders(self) -> list[str]:
        raise NotImplementedError

    def needs(self) -> Sequence[Permission]:
        chosen = filter(None, map(self._chosen, self.written_folders()))
        outside = [f"{path}/" for path in chosen if not path.is_relative_to(self.seat.home)]
        return [kind(folder) for folder in outside for kind in (FileRead, FileWrite)]

    def folder(self, written: str, standard: str) -> Path | None:
        if written.strip() == OFF:
            return None
        chosen = None if self.id in self.seat.lacking else self._chosen(written)
        return chosen or self.seat.home / standard

    def _chosen(self, written: str) -> Path | None:
        if written.strip() in ("", OFF) or self.seat.setting.dry:
            return None
        return Path(written.strip()).expanduser().resolve()


class Memory(Keeper):
    tag = "m-memory"
    topics = ("tail", "compressed")
    roles = ("utility",)

    tail_length: Count | None = None
    recent_length: Count = 1200
    story_length: Count = 2200
    block_min: Count = 800
    story_every: Count = 5
    persist: str = ""
    journal: str = ""

    def written_folders(self) -> list[str]:
        return [self.persist, self.journal]

    @property
    def persists(self) -> bool:
        return self.persist.strip() != OFF

    async def work(self, ctx: Context[Stirred]) -> Worked:
        """Merge a block that has left the tail. If this fails, the block is still there."""
        block, cue = ctx.trigger, ctx.trigger.cue
        fold, story, recent = cue["folds"] + 1, None, cue["recent"]
        if fold % self.story_every == 0:
            story = await self._compress(ctx, cue["story"], recent, self.story_length)
            recent = ""
        merged = Consolidated(
            mind=block.mind,
            fold=fold,
            through=cue["through"],
            recent=await self._compress(ctx, recent, block.text, self.recent_length),
            story=story,
            first=block.first,
            last=block.last,
        )
        await ctx.emit(merged)
        return self.worked(True)

    async def _compress(self, ctx: Context[Any], kept: str, new: str, target: int) -> str:
        sentences = re.split(r"(?<=[.!?])\s+|\n+", f"{kept}\n{new}")
        text = " ".join(dict.fromkeys(filter(None, map(str.strip, sentences))))
        if len(text) <= target:
            return text
        for _ in range(_PASSES):
            prompt = (
                f"{text}\n\nThose are my thoughts, oldest first. Retell them in the first person, "
                f"in under {max(target // 7, 5)} words. Keep conclusions, open questions, and who "
                "said what. Add nothing. Reply with the retelling alone."
            )
            shorter = (await self.ask(ctx, prompt, tokens=target // 3 + 20)).strip()
            if not shorter:
                raise ModelError("the summary was empty")
            text = min(shorter, text, key=len)
            if len(text) <= OVERSHOOT * target:
                break
        return clipped(text, int(OVERSHOOT * target))


class _Entry(BaseModel):
    op: Literal["append", "write"]
    path: str = Field(max_length=120, description="Such as rivers/deltas.md")
    content: str = Field(max_length=4000)


class _Filing(BaseModel):
    entries: list[_Entry]


class Scribe(Keeper, Observer):
    tag = "m-kb"
    topics = ("filed",)
    roles = ("utility",)
    least = 200

    every: Count = 15
    max_ops: Count = 4
    window: Count = 2000
    cooldown: Duration = 0
    dir: str = ""

    def written_folders(self) -> list[str]:
        return [self.dir]

    async def work(self, ctx: Context[Stirred]) -> Worked:
        seen, kept = ctx.trigger, Recollection(ctx, self.seat.mind)
        files = kept.memories("knowledge")
        latest = files.with_only_columns(memories.c.name).order_by(memories.c.number.desc())
        names = [row["name"] for row in await kept.rows(latest.limit(_FILES_SHOWN))]
        prompt = (
            f"A mind has been thinking:\n{seen.text}\n\nYou keep its Markdown library, which has "
            f"these files: {', '.join(names) or 'none yet'}. index.md is its table of contents, "
            "and self/values.md says what the mind cares about. File what will still matter "
            f"tomorrow, in the first person, in at most {self.max_ops} entries, or in none. "
            "`append` adds to a file, and `write` replaces all of it."
        )
        filed = []
        for entry in (await self.ask(ctx, prompt, _Filing, tokens=900)).entries[: self.max_ops]:
            name, text = entry.path if entry.path in names else _path(entry.path), entry.content
            if not (name and text.strip()):
                continue
            before = await kept.rows(files.filter_by(name=name)) if entry.op == "append" else []
            if before and len(before[0]["text"]) > _LONGEST_FILE:
                name = f"{name.removesuffix('.md')}-{seen.last}.md"
            elif before:
                text = f"{before[0]['text'].rstrip()}\n\n{text}"
            await ctx.emit(remembered(seen, "knowledge", name, text))
            filed.append(name)
        if filed:
            is_journalled = self.seat.the(Memory).wired("filedsrc", self) is self
            line = f"filed {', '.join(filed)}" * is_journalled
            await self.report(ctx, "scribe/filed", line, files=filed)
        return self.worked(bool(filed))


def remembered(seen: Stirred, kind: Any, name: str, text: str, pinned: bool = False) -> Remembered:
    return Remembered(
        mind=seen.mind,
        kind=kind,
        name=name,
        text=text,
        pinned=pinned,
        first=seen.first,
        last=seen.last,
    )


def _path(written: str) -> str:
    """Whatever a model writes, a Markdown file inside the library."""
    steps = written.removeprefix("knowledge/").removesuffix(".md").split("/")
    path = "/".join([*filter(None, map(slug, steps))][-4:])
    return path and f"{path}.md"
