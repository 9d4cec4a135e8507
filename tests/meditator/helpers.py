"""Minds written on the spot, and a model that is told what to answer."""

import asyncio
import inspect
import itertools
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from ampere.testing import ScriptedModel
from ampere_meditator import Meditator
from tests.support.shop import until

SILENT = json.dumps({"gist": "", "salience": 0})


def written(markup, name="mind.archml"):
    Path(name).write_text(markup)
    return name


def mind(inside="", attributes=""):
    return written(f'<m-mind name="ada" {attributes}>You are Ada. {inside}</m-mind>')


def impulse(gist, salience=0.9):
    return json.dumps({"gist": gist, "salience": salience})


def is_burst(request):
    return "inner monologue" in request.instructions


def text_of(request):
    return "\n".join([request.instructions, *(message.text for message in request.messages)])


def thinking(burst=None, pause=0, tokens=(0, 0), name="scripted", **others):
    """Each keyword is a word of some other prompt, with the reply to it or a function."""
    numbers = itertools.count(1)

    async def reply(request):
        if is_burst(request):
            number = next(numbers)
            found = burst(number) if burst else f" Thought number {number} is here."
        else:
            words = (word for word in others if word.replace("_", " ") in text_of(request))
            found = others.get(next(words, None), SILENT if request.output.schema else "Noted.")
            found = found(request) if callable(found) else found
        return await found if inspect.isawaitable(found) else found

    return ScriptedModel(reply, pause=pause, tokens=tokens, name=name)


def bursts(model):
    return [request for request in model.requests if is_burst(request)]


def wordy(number):
    return " " + " ".join(f"Sentence {number}-{part} says something new." for part in range(9))


class Watch:
    def __init__(self, meditator):
        self.meditator = meditator
        self.frames = []

    def events(self, topic, member=None):
        return [
            frame["data"]
            for frame in self.frames
            if "{process}/{kind}".format_map({"process": "", "kind": ""} | frame["data"]) == topic
            and member in (None, frame["member"])
        ]

    def text(self, type="thought_fragment"):
        return "".join(frame["data"]["content"] for frame in self.frames if frame["type"] == type)

    async def seen(self, topic, count=1, member=None):
        await until(lambda: len(self.events(topic, member)) >= count)
        return self.events(topic, member)[count - 1]


@asynccontextmanager
async def awake(file, model=None, **options):
    meditator = Meditator(file, **{"model": model, "pace": 0, "ws_port": 0, **options})
    watch = Watch(meditator)

    async def collect():
        async for frame in meditator.frames():
            watch.frames.append(frame)

    collecting = asyncio.create_task(collect())
    try:
        async with meditator:
            yield watch
    finally:
        await asyncio.sleep(0)
        collecting.cancel()


async def lived(file, model=None, max_bursts=1, **options):
    async with awake(file, model, max_bursts=max_bursts, **options) as watch:
        await watch.meditator.wait()
    return watch


def journal(home="ada"):
    return "".join(file.read_text() for file in sorted(Path("memory", home, "journal").glob("*")))


def git(*arguments):
    return subprocess.check_output(["git", "-C", "memory", *arguments], text=True)
