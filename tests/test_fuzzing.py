"""Damaged input gives a result or one of our errors, and that of a file names the file."""

import asyncio
import io
import json
import random
import re
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from ampere import Agent, AmpereError, Event, Runtime, Spark, SyncRuntime
from ampere.arcs import Arc, Probe
from ampere.bus.storage.tree import HeadDigest
from ampere.config import Config
from ampere.evals import Case
from ampere.plugins import Manifest, Permission
from ampere.relay.providers.clients.body_reader import BodyReader
from ampere.testing import ScriptedModel, replay
from ampere_gamebrain import settings
from ampere_gamebrain.directives import read_plan
from ampere_gamebrain.freeciv.packets import LAYOUTS, Packet
from ampere_gamebrain.freeciv.state import State
from ampere_gamebrain.freeciv.wire import Wire
from ampere_gamebrain.knowledge.alphax import read_rules
from ampere_gamebrain.knowledge.doctrine import read_doctrine
from ampere_gamebrain.records import lines
from ampere_meditator import Meditator
from ampere_meditator.models import Models
from ampere_meditator.vault import read_manifest
from ampere_meditator.vault_format import read_keepings, read_memory
from tests.gamebrain.helpers import ALPHAX
from tests.support.shop import ROOT

ROUNDS = 150
DEEP = "[" * 20_000
PIECES = [
    *"<>/&;=\"'`#@$%*!?:,.|\\-{}[]()\n\t\r\0 \u2028\ufeff²é",
    *("<![", "<![CDATA[", "]]>", "<!--", "<?", "<!DOCTYPE [", "</", "&#x110000;", "&#99999999999;"),
    *("-1", "0", "1e999", "nan", "9" * 5000, "null", "true", "[]", "{}", '""', "\\ud800", "${"),
    *("&a ", "*a", "!!binary ", "<<: ", "? ", "---\n", "[" * 2000, "## ", "../", "x" * 300),
]


class Asked(Event):
    text: str


class Clerk(Agent[Asked, str]):
    pass


def damaged(text, chance):
    """After a few slips, each of a word, a sign or a line."""
    for _ in range(chance.randint(1, 3)):
        parts = text.splitlines(True) if chance.random() < 0.2 else re.findall(r"\w+|\W", text)
        if parts:
            at, piece = chance.randrange(len(parts)), chance.choice(PIECES)
            slips = ["", piece, piece + parts[at], parts[at] * 2, chance.choice(parts)]
            parts[at] = chance.choice(slips)
            text = "".join(parts[: at + 1] if chance.random() < 0.1 else parts)
    return text


def example(name):
    return (ROOT / "examples" / name).read_text()


def wake(file):
    return Meditator(file, dry_run=True)


def kept(file):
    return [*read_keepings(file.parents[1], None, "ada")]


ARCHML = """<m-archetype name="base" pace="9s">Base. <m-timeout name="t" timeout="5m"/>
</m-archetype><!-- a note -->
<m-mind name="ada" extends="base"><![CDATA[I am <Ada>.]]> &amp; so on
  <m-stream name="stream" burstTokens="10"/><m-timeout reset="/stream/chunk" urgent="true"/>
  <m-facts><m-fact key="tea" pin>hot</m-fact></m-facts><m-ws port="0"/>
</m-mind>"""
SPARK = """---json
{"type": "phase", "id": "critic", "name": "Critic", "whenToUse": "Always", "phases": ["plan"]}
---
Be exacting.
## When Executing
Quote the line."""
ARC = """name: notes
budget: {dollars: 2}
agents:
  - {role: planner, instructions: List them., plugins: [files]}
  - {role: writer, forEach: planner, sparks: [python]}
  - {role: critic, after: [writer], verdict: true, returnsTo: writer, maxRounds: 3}
orchestration:
  type: graph"""
PROBES = """probes:
  - name: short
    arc: startup-saas
    goal: Store it.
    minimum: 0.5
    meters: {success: true, max_calls: 9}"""
CONFIG = """model = ["openai/gpt-6-luna"]
retention = {older_than = "30d"}
[[budgets]]
dollars = 5
per = "day"
[[routes]]
model = "openai/gpt-6-luna"
tag = "cloud"
[models."ours/small"]
context_tokens = 4000"""
GAME_CONFIG = """surface_default = false
[brain]
kind = "scripted"
transient_attempts = 3
[knowledge]
doctrine = ["ours.toml"]
[surfaces]
"base.production" = true"""
PLAN = {"id": "save", "intent": "Save", "metric": "energy_reserves", "comparator": "at_least"}
MANIFEST = {"id": "a", "name": "A", "version": "1", "requires": ["file_read:notes"]}
MODELS = """defaultProfile: home
providers:
  local: {baseURL: "${NO_SUCH_NAME:http://localhost:8000/v1}", thinking: false}
presets:
  gpu: {provider: local, model: qwen3}
profiles:
  home: {roles: {voice: gpu}}"""
MEMORY = """# The memory of ada
<!-- meta: {"savedAt": "2026-01-02T03:04:05Z", "formatVersion": 1, "bursts": 4} -->
<!-- folds: 2 -->
## Story
Once.
## Recent
Lately.
## Tail
And so
<!-- end -->"""
DECISION = {"game_id": "g", "turn": 3, "tier": "llm", "chosen": [{"action_id": "unit:0"}]}

FILES = {
    "mind.archml": (ARCHML, wake),
    "salon.archml": (example("ampere_meditator/minds/salon.archml"), wake),
    "tinker.archml": (example("ampere_meditator/minds/tinker.archml"), wake),
    "models.yaml": (MODELS, lambda file: Models(file, None, None, {}).resolve("voice", "voice")),
    "memory.md": (MEMORY, lambda file: read_memory(file, "ada")),
    "ada/manifest.json": ('{"lineage": {"parent": null}}', lambda f: read_manifest(f.parent)),
    "notes/notebook.md": ("Before.\n## 2026-01-02 Tea\nHot.\n## 2026-01-02 Tea\nCold.", kept),
    "facts/tea.md": ('<!-- fact: {"key": "tea", "pinned": true} -->\nHot.', kept),
    "decisions.jsonl": (f"{json.dumps(DECISION)}\n" * 2, lines.read),
    "alphax.txt": (ALPHAX, lambda file: read_rules(file, "thinker", "canonical")),
    "doctrine.toml": (
        example("ampere_gamebrain/knowledge/bundled/smac.toml"),
        lambda file: read_doctrine([file]),
    ),
    "na.toml": (GAME_CONFIG, settings.load),
    "plan.json": (json.dumps({"directives": [PLAN | {"target": 50}]}), read_plan),
    "ampere.toml": (CONFIG, Config.load),
    "critic.md": (SPARK, Spark.load),
    "arc.yaml": (ARC, Arc.load),
    "probes.yaml": (PROBES, Probe.load),
    "manifest.json": (json.dumps(MANIFEST), Manifest.load),
    "cases.csv": ('id,text,expected\n1,"Hi, you",Yes\n2,Bye,No\n', lambda f: Case.load(f, Clerk())),
    "cases.yaml": ("- {id: a, input: {text: Hi}, tools: [look]}", lambda f: Case.load(f, Clerk())),
    "cases.jsonl": ('{"text": "Hi", "contains": ["a"]}\n' * 2, lambda f: Case.load(f, Clerk())),
}


def refusals(file, text, read, rounds=ROUNDS):
    """Any other kind of error fails the test, and leaves the file that raised it."""
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    read(file)
    chance, found = random.Random(file.name), []
    for given in DEEP, *(damaged(text, chance) for _ in range(rounds)):
        file.write_text(given)
        try:
            read(file)
        except AmpereError as error:
            found.append(str(error))
    assert len(found) < rounds
    return found


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line_or_whole_file = r"(, line \d+| has no <m-mind>| is not UTF-8)"
    where = re.escape(Path(name).name) + line_or_whole_file * name.endswith(".archml")
    said = refusals(Path(name), *FILES[name])
    assert said or name.endswith("notebook.md")  # any text is a notebook
    assert [it[:200] for it in said if "\n" in it or not re.search(where, it)] == []


@pytest.mark.parametrize(
    ("name", "right", "wrong", "line"),
    [
        ("memory.md", '"bursts": 4', '"bursts": 4,', 2),
        ("ada/manifest.json", "null", "\nnone", 2),
        ("facts/tea.md", '"key"', "key", 1),
        ("critic.md", "---json", "--json", 1),
        ("critic.md", '"Always"', "Always", 2),
        ("decisions.jsonl", "}\n{", "}\n", 2),
        ("arc.yaml", "budget: ", "budget: : ", 2),
        ("ampere.toml", "dollars = 5", "dollars 5", 4),
    ],
)
def test_a_slip_of_syntax_is_refused_with_its_line(name, right, wrong, line, tmp_path):
    (text, read), file = FILES[name], tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(text.replace(right, wrong))
    with pytest.raises(AmpereError, match=rf"{file.name}.* line {line}\b"):
        read(file)


def test_a_damaged_export_replays_or_is_refused(tmp_path):
    with SyncRuntime(":memory:", agents=[Clerk()], model=ScriptedModel(["Yes."])) as runtime:
        runtime.export(runtime.run(Asked(text="Hi")).id, file := tmp_path / "run.jsonl")
    said = refusals(file, file.read_text(), lambda it: replay(it, Clerk()), 60)
    assert any(re.search(r"run\.jsonl, line \d+", it) for it in said)


def events_in(text):
    reader, data = BodyReader(), text.encode()
    pieces = (data[at : at + 7] for at in range(0, len(data), 7))
    return [*(event for piece in pieces for event in reader.feed(piece)), *reader.finish()]


TEXTS = {
    "permission": ("file_read:~/notes/", Permission.parse),
    "host": ("network_domain:example.com", Permission.parse),
    "head digest": ("3:" + "Ab" * 16, HeadDigest.parse),
    "server-sent events": (
        ': ping\r\nevent: delta\ndata: {"a": [1,\ndata: "é"]}\n\ndata: [DONE]\n\n',
        events_in,
    ),
    "whole reply": ('{"choices": [{"message": {"content": "Hi"}}]}', events_in),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_damaged_text_is_read_or_refused(name):
    (text, read), chance = TEXTS[name], random.Random(name)
    read(text)
    for given in f"\n{text}", '{"a":' + DEEP, *(damaged(text, chance) for _ in range(ROUNDS)):
        with suppress(AmpereError):
            read(given)


async def test_a_damaged_cron_expression_or_time_zone_is_set_or_refused():
    chance, cron, zone = random.Random(0), "*/5 9-17 1,L jan-dec mon#2", "Europe/Oslo"
    async with Runtime(":memory:") as runtime:
        await runtime.schedule(Asked(text="Hi"), cron=cron, timezone=zone)
        with pytest.raises(AmpereError, match="not a cron expression"):
            await runtime.schedule(Asked(text="Hi"), cron="9" * 5000 + " * * * *")
        for _ in range(ROUNDS):
            for given in (damaged(cron, chance), zone), (cron, damaged(zone, chance)):
                with suppress(AmpereError):
                    await runtime.schedule(Asked(text="Hi"), cron=given[0], timezone=given[1])


async def test_any_packet_from_freeciv_is_read_or_ends_the_game_with_an_error():
    def framed(typed):
        return (len(typed) + 2).to_bytes(2) + typed

    chance, endings = random.Random(0), set()
    for _ in range(4 * ROUNDS):
        body = bytes(chance.choices([0, 0, 1, 7, 255], k=chance.choice([0, 3, 40, 2000])))
        sent = framed(chance.choice([*LAYOUTS]).to_bytes(2) + body)
        if chance.random() < 0.3:
            bundle = zlib.compress(sent)
            sent = (16385 + 2 + len(bundle)).to_bytes(2) + bundle
        if chance.random() < 0.3:
            at = chance.choice([0, 1, chance.randrange(len(sent))])
            sent = sent[:at] + chance.randbytes(1) + sent[at + 1 :]
        reader, wire = asyncio.StreamReader(), Wire(io.BytesIO(), 60)
        reader.feed_data(framed(bytes([Packet.JOINED, 1, 0])) + sent)
        reader.feed_eof()
        await wire.listen(reader, State().receive)
        with pytest.raises(AmpereError) as raised:
            await wire.until(lambda: False)
        endings.add("cannot read" in str(raised.value))
    assert endings == {True, False}
