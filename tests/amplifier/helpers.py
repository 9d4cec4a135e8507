"""What the amplifier's tests share."""

import itertools
import json
import random

from ampere.testing import ScriptedModel
from ampere_amplifier import Amplifier
from benchmarks.gaming import streams

STREAMS = streams(random.Random(0))
PROSE = STREAMS["Real prose"]
GOOD = (
    "Why do glaciers move at all? Ice seems solid, but under its own weight it flows like "
    "honey, because the crystals slide over one another. Perhaps the mountains would too."
)
NONSENSE = "Xqz vrbl knt plmf zzrt wvk."
LOOPBACK = "openai/gpt-6-luna"


def saying(texts, **options):
    """A model that gives these in turn, across runs, and then again."""
    turns = itertools.cycle(texts)
    return ScriptedModel(lambda _: next(turns), **options)


def opened(folder, model, **options):
    return Amplifier(folder / "ampere.db", model=model, journal_dir=folder / "journals", **options)


async def gathered(entries, kind=None):
    return [entry async for entry in entries if kind in (None, entry.type)]


async def thoughts(amplifier, count, subject="", **options):
    options = {"interval": 0, "max_thoughts": count} | options
    return await gathered(amplifier.think(subject, **options), "thought")


def prompt_of(request):
    return request.messages[-1].text


def journalled(folder, kind=None):
    """Every session's entries, oldest first."""
    paths = sorted((folder / "journals").glob("*.jsonl"))
    found = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return [entry for entry in found if kind in (None, entry["type"])]


def failures(folder):
    return [e["content"] for e in journalled(folder, "system") if e["metadata"].get("failed")]


def directing(directive):
    """A model that thinks nonsense, and answers the supervisor with this."""
    return ScriptedModel(lambda it: json.dumps(directive) if it.output.schema else NONSENSE)
