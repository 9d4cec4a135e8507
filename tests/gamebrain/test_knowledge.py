"""Rules, doctrine and what is learned, and how they ground a decision."""

import asyncio
import codecs

import pytest

from ampere import Lesson, UsageError
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import ALPHAX, engine, view
from tests.support.shop import ampere

DOCTRINE = """
engine = "smac"
owner = "Us"

[[designs]]
id = "design:diggers"
name = "Diggers"
parts = ["Walker", "Spade"]
why = "Cheap."

[[build_orders]]
id = "doctrine:store"
surface = "base.production"
from_turn = 60
until_turn = 80
when = [{ metric = "base_count", comparator = "at_least", target = 5 }]
prefer = ["Palace", "Granary"]
why = "Winter comes."
"""


def ingest(folder, data, *options):
    (folder / "alphax.txt").write_bytes(data.encode("latin-1") if isinstance(data, str) else data)
    return ampere("gamebrain", "ingest", "alphax.txt", *options, cwd=folder)


def facts(folder, *options):
    lines = ampere("gamebrain", "facts", *options, cwd=folder).stdout.splitlines()
    return [line.partition(" [")[0] for line in lines]


async def grounding(game, **changes):
    await game.decide(view(**changes))
    return (await game.last())[1]["grounding"] or []


@pytest.mark.slow
def test_rules_are_read_from_alphax_however_it_was_saved(tmp_path):
    saved = codecs.BOM_UTF8 + ALPHAX.replace("\n", " \r\n").encode("latin-1")
    for data in ALPHAX, saved:
        assert ingest(tmp_path, data).stdout.startswith("13 canonical facts for smac")
        assert sorted(facts(tmp_path)) == [
            "ability:night-eyes Night Eyes, ability: cost 1; needs Soil Lore.",
            "armour:felt Felt, armour: defence 2, cost 2; needs Café Society.",
            "chassis:walker Walker, chassis: land, speed 1, cargo 0; needs no technology.",
            "fac:granary Granary, facility: cost 4, upkeep 1, Stores food, and keeps it dry; "
            "needs Soil Lore.",
            "fac:great-hall Great Hall, secret project: cost 20, upkeep 0, Everyone is happy; "
            "needs Café Society.",
            "reactor:boiler Boiler, reactor: power 1; needs no technology.",
            "se:council Council, Politics model: GROWTH +2, POLICE -1; needs Café Society.",
            "se:frontier Frontier, Politics model: no effect; needs no technology.",
            "se:thrift Thrift, Values model: GROWTH -3; needs Soil Lore.",
            "tech:café-society Café Society, technology: power 4, tech 3, wealth 2, growth 1; "
            "needs Soil Lore.",
            "tech:soil-lore Soil Lore, technology: power 0, tech 1, wealth 2, growth 3; "
            "needs no technology.",
            "unit:diggers Diggers, unit: Walker chassis, Spade weapon, Felt armour; "
            "needs Soil Lore.",
            "weapon:sling Sling, weapon: attack 2, cost 3; needs Soil Lore.",
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("; The Thinker Mod\n" + ALPHAX, "use --tier house-rule"),
        (ALPHAX.replace("Granary,    4, 1, Soil, Disable,", "Granary 4"), "line 31"),
        (ALPHAX.encode("utf-16"), "Latin-1"),
        ("x" * 2**21, "over 1 MiB"),
    ],
    ids=["mod", "short row", "UTF-16", "huge"],
)
def test_a_wrong_alphax_is_refused_and_loses_nothing(data, cause, tmp_path):
    ingest(tmp_path, ALPHAX)
    refused = ingest(tmp_path, data)
    assert refused.returncode == 2 and cause in refused.stderr
    assert len(facts(tmp_path)) == 13


@pytest.mark.slow
async def test_grounding_matches_labels_exactly_and_says_where_each_fact_came_from(tmp_path, db):
    ingest(tmp_path, ALPHAX)
    modded = "; modded\n#FACILITIES\nGranary, 9, 1, None, Disable, Dearer"
    ingest(tmp_path, modded, "--tier", "house-rule")
    async with engine(db, doctrine=[]) as game:
        hall, diggers, granary = await grounding(game, subjects=["Great Hall", "soil lore"])
        assert hall.startswith("fac:great-hall ") and diggers.startswith("unit:diggers ")
        assert "[canonical, smac, alphax.txt sha256:" in hall and hall.endswith("]")
        assert "cost 9" in granary and "[house-rule, thinker, " in granary
        assert "cost 4" in (await grounding(game, engine="glsmac"))[1]
        assert await grounding(game, engine="chess") == []
        assert (await game.last())[0]["knowledge"]["quipu_absent"]


@pytest.mark.slow
async def test_rules_come_first_within_the_token_budget(tmp_path, db):
    ingest(tmp_path, ALPHAX)
    (tmp_path / "ours.toml").write_text(DOCTRINE)
    for budget, ids in (0, "unit fac design doctrine"), (90, "unit fac"), (1, ""):
        async with engine(db, doctrine=[tmp_path / "ours.toml"], token_budget=budget) as game:
            assert [line.partition(":")[0] for line in await grounding(game)] == ids.split()


async def test_the_scripted_brain_follows_doctrine_while_it_holds(tmp_path):
    typed = DOCTRINE.replace('"smac"', '"SMAC"').replace('"Granary"', '"Granary\u00a0"')
    (tmp_path / "ours.toml").write_text(typed)
    async with engine(doctrine=[tmp_path / "ours.toml"]) as game:
        orders = await game.post("decide", view())
        assert (orders["choices"][0]["action_id"], orders["cited"]) == (
            "facility:3",
            ["doctrine:store"],
        )
        assert orders["choices"][0]["reason"].endswith("Winter comes.")
        for changes in {"turn": 59}, {"turn": 81}, {"metrics": {"base_count": 4}}, {"metrics": {}}:
            assert await game.decide(view(**changes)) == ["unit:1"]


async def test_memory_follows_the_doctrine_file_and_keeps_what_it_replaced(tmp_path, db):
    async def entries(text):
        (tmp_path / "ours.toml").write_text(text)
        async with GameBrain(db, doctrine=[tmp_path / "ours.toml"]) as brain:
            found = await brain.runtime.memory.entries("gamebrain.Archivist")
            return {it.situation: await brain.runtime.memory.why(it.id) for it in found}

    first = await entries(DOCTRINE)
    second = await entries(DOCTRINE.replace("Winter", "Frost"))
    assert second["design:diggers"].memory == first["design:diggers"].memory
    assert second["doctrine:store"].corrects == [first["doctrine:store"].memory.id]
    assert list(await entries(DOCTRINE.partition("[[build")[0])) == ["design:diggers"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('owner = "Us"', "", "owner: Field required"),
        ("prefer", "prefers", "prefers: unknown key"),
        ("base.production", "base.prod", "no surface base.prod"),
        ("doctrine:store", "design:diggers", "used twice"),
        ("doctrine:store", "store", "id: "),
    ],
)
def test_doctrine_is_checked_against_its_schema(old, new, cause, tmp_path):
    (tmp_path / "ours.toml").write_text(DOCTRINE.replace(old, new))
    with pytest.raises(UsageError, match=f"ours.toml.*{cause}"):
        GameBrain(doctrine=[tmp_path / "ours.toml"])


@pytest.mark.slow
async def test_facts_are_fetched_once_a_turn_and_an_entry_off_the_schema_is_none(tmp_path, db):
    async with engine(db, doctrine=[]) as game:
        assert await grounding(game) == []
        odd = Lesson("Granary", "Free.", facts={"fact": {"label": "Granary"}})
        await game.brain.runtime.memory.add("gamebrain.Archivist", odd)
        await asyncio.to_thread(ingest, tmp_path, ALPHAX)
        assert await grounding(game) == []
        assert len(await grounding(game, turn=71)) == 2


async def play(game, faction):
    """Population grows by 10 in the turns after Diggers, and not at all after a Granary."""
    for turn, native, size in (1, 1, 2), (11, -3, 12), (21, 0, 12):
        await game.decide(
            view(
                faction=faction,
                turn=turn,
                native_choice=native,
                metrics={"pop_total": size},
                contacts=["Reds"],
                scores={faction: 5, "Reds": turn},
                deltas=[
                    {"type": "raid", "parties": ["Reds"]},
                    {"type": "plot", "parties": ["Reds", "X"]},
                ],
            )
        )


async def test_a_faction_learns_across_games_and_no_other_faction_does(db):
    for _ in range(2):
        async with engine(db, doctrine=[]) as game:
            await play(game, "Greens")
    async with engine(db, doctrine=[]) as game:
        diggers, granary, reds = await grounding(game, contacts=["Reds"])
        assert "played 2 times in 2 games, on turns 1 to 1" in diggers
        assert "by +10.0 in 10 turns, against a usual +5.0" in diggers and "by +0.0" in granary
        assert "ahead of us in 2 of 2; raid x6." in reds and "plot" not in reds
        assert await grounding(game, faction="Blues", contacts=["Reds"]) == []
        assert await grounding(game, engine="glsmac", contacts=["Reds"]) == []
        memory = game.brain.runtime.memory
        entry, *_ = await memory.entries("gamebrain.Archivist", key="thinker/Greens")
        assert entry.facts["fact"]["learned"] and len(entry.facts["fact"]["held"]["games"]) == 2
        assert (await memory.why(entry.id)).sources[0].type == "gamebrain.StudyWanted"


async def test_a_server_learns_when_the_next_game_begins_but_not_from_what_diverged():
    async with engine(doctrine=[]) as game:
        for turn in 1, 11:
            trace = {"traceparent": f"t{turn}"}
            await game.decide(view(turn=turn, metrics={"pop_total": turn}, trace=trace))
            await game.decide(view(turn=turn, metrics={"pop_total": turn}, native_choice=0))
        await game.post("outcome", {"traceparent": "t1", "event": "divergence"})
        await grounding(game, turn=1)
        (line,) = await grounding(game, turn=2)
    assert line.startswith("tactic:base-production/settlers ")


@pytest.mark.slow
@pytest.mark.parametrize(("games", "choice"), [(4, "unit:1"), (5, "facility:3")])
async def test_a_tactic_that_beat_the_native_one_in_five_games_is_followed(db, games, choice):
    for _ in range(games):
        async with engine(db, doctrine=[]) as game:
            size = 0
            for turn, native in enumerate(["unit:1", "facility:3", "unit:1"] * 2):
                metrics = {"pop_total": size}
                await game.decide(view(turn=1 + 10 * turn, metrics=metrics, native_choice=native))
                size += 9 if native == "facility:3" else 1
            await game.brain.learn()
    async with engine(db, doctrine=[]) as game:
        assert await game.decide(view()) == ["unit:1"]
    async with engine(db, doctrine=[], follow_tactics=True) as game:
        assert await game.decide(view()) == [choice]
