"""A damaged copy of any file that users write gives a result, or an error that names the file."""

import json
import random
import re
from pathlib import Path

import pytest

from ampere import Agent, AmpereError, Event, Spark, SyncRuntime
from ampere.arcs import Arc, Probe
from ampere.config import Config
from ampere.evals import Case
from ampere.plugins import Manifest
from ampere.testing import ScriptedModel, replay
from ampere_gamebrain import settings
from ampere_gamebrain.directives import read_plan
from ampere_gamebrain.knowledge.alphax import read_rules
from ampere_gamebrain.knowledge.doctrine import read_doctrine
from ampere_meditator import Meditator
from ampere_meditator.models import Models
from ampere_meditator.vault_format import read_memory
from tests.gamebrain.helpers import ALPHAX
from tests.support.shop import ROOT

ROUNDS = 150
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

FILES = {
    "mind.archml": (ARCHML, wake),
    "salon.archml": (example("ampere_meditator/minds/salon.archml"), wake),
    "tinker.archml": (example("ampere_meditator/minds/tinker.archml"), wake),
    "models.yaml": (MODELS, lambda file: Models(file, None, None, {}).resolve("voice", "voice")),
    "memory.md": (MEMORY, lambda file: read_memory(file, "ada")),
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
    file.write_text(text)
    read(file)
    chance, found = random.Random(file.name), []
    for _ in range(rounds):
        file.write_text(damaged(text, chance))
        try:
            read(file)
        except AmpereError as error:
            found.append(str(error))
    assert 0 < len(found) < rounds
    return found


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line_or_whole_file = r"(, line \d+| has no <m-mind>| is not UTF-8)"
    where = re.escape(name) + line_or_whole_file * name.endswith(".archml")
    said = refusals(Path(name), *FILES[name])
    assert [it[:200] for it in said if not re.search(where, it)] == []


def test_a_damaged_export_replays_or_is_refused(tmp_path):
    with SyncRuntime(":memory:", agents=[Clerk()], model=ScriptedModel(["Yes."])) as runtime:
        runtime.export(runtime.run(Asked(text="Hi")).id, file := tmp_path / "run.jsonl")
    said = refusals(file, file.read_text(), lambda it: replay(it, Clerk()), 60)
    assert any(re.search(r"run\.jsonl, line \d+", it) for it in said)
