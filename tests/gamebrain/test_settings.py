"""na.toml, its variables and the registry of surfaces."""

import json
import re
from collections import Counter

import pytest

from ampere import UsageError
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import engine, hurry, model, says, view
from tests.support.shop import ROOT, ampere

FILE = """
[brain]
kind = "agent"
[run]
decision_log = "out/game.jsonl"
[surfaces]
"base.hurry" = true
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "na.toml").write_text("\ufeff" + FILE.replace("\n", "\r\n"))
    return tmp_path / "na.toml"


@pytest.mark.slow
def test_the_registry_has_77_surfaces(config):
    listed = ampere("gamebrain", "surfaces", "--json", cwd=config.parent).stdout.splitlines()
    rows = [json.loads(line) for line in listed]
    assert Counter(row["scope"] for row in rows) == {"base": 25, "unit": 32, "turn": 20}
    statuses = Counter(status for row in rows for status in row["statuses"])
    assert statuses == {"applied": 4, "observed": 9, "no_ai_path": 21, "subsumed": 19}
    assert [row["id"] for row in rows if row["on"]] == ["base.hurry"]


async def test_only_a_surface_that_is_on_reaches_the_brain(config):
    async with engine(config=config, model=(brain := model(says("hurry:now")))) as game:
        orders = await game.post("decide", view())
        assert (orders["choices"], orders["degraded"], brain.requests) == ([], False, [])
        assert (await game.last())[0]["tier"] == "deterministic"
        assert (
            await game.decide(hurry()) == await game.decide(hurry(surface_id=None)) == ["hurry:now"]
        )
    assert len((config.parent / "out/game.jsonl").read_text().splitlines()) == 3


async def test_a_surface_with_no_native_answer_is_never_asked():
    async with engine() as game:
        assert await game.decide(view(surface_id="council.vote")) == []
        assert await game.decide(view(surface_id="unit.move")) == ["unit:1"]


@pytest.mark.slow
async def test_arguments_beat_the_environment_which_beats_the_file(config, monkeypatch):
    async def brain(**settings):
        async with engine(**settings) as game:
            health = await game.get("health")
        return health["model"] or health["brain"]

    monkeypatch.setenv("NA_CONFIG", str(config))
    assert await brain() == "agent"
    monkeypatch.setenv("NA_BRAIN", "claude")
    monkeypatch.setenv("NA_BRAIN_MODEL", "claude-haiku-4-5")
    assert await brain() == "anthropic/claude-haiku-4-5"
    assert await brain(kind="scripted") == "scripted"
    monkeypatch.setenv("NA_REPAIR_ATTEMPTS", "3")
    with pytest.raises(UsageError, match="NA_REPAIR_ATTEMPTS: "):
        await brain()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[surfaces]\n"base.hury" = true', "no surface base.hury; is it base.hurry"),
        ('[surfaces]\n"base.hurry" = "yes"', "base.hurry: .*boolean"),
        ("[surfaces]\nbase.hurry = true", 'in quotes, as in "base.hurry"'),
        ('[surfaces]\n"council.vote" = true', "no native answer"),
        ("[run]\nsurface_default = true", "at the top"),
        ("[brain]\nmodle = 1", "is it model"),
        ('[brain]\nkind = "model"\nmodel = 1', "a model is a name"),
        ('[brain]\nkind = "model"', "needs a model"),
        ("[brain]\ntransient_attempts = 0", "transient_attempts"),
        ("[brains]", "none of the tables"),
        ("[brain", "na.toml: .*line|end of document"),
        ('[run]\nplan = "none.json"', "cannot read .*none.json"),
    ],
)
def test_a_wrong_file_stops_start_up_and_names_the_cause(text, cause, config):
    config.write_text(text)
    with pytest.raises(UsageError, match=cause):
        GameBrain(config=config)


async def test_the_manuals_files_load(tmp_path):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/gamebrain*.md"))
    files = dict(re.findall(r'```toml title="(\S+)"\n(.*?)```', pages, re.DOTALL))
    assert sorted(files) == ["na.toml", "ours.toml"]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    async with engine(config=tmp_path / "na.toml") as game:
        known = (await game.get("health"))["grounding"]["facts"]
    assert known == {"design": 1, "build_order": 1, "policy": 1}
