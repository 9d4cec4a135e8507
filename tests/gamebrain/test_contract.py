"""What an engine sends, well formed or not, and what it gets back."""

import json

import pytest

from ampere import LimitError, UsageError
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import engine, hurry, model, over_http_1_0, says, view
from tests.support.shop import ROOT

SAMPLES = sorted((ROOT.parent / "shared/samples/worldviews").glob("*.json"))
NATIVE = {"base_hurry": "hurry:none", "base_prod": "unit:0", "faction_se": "se:none"}


async def test_every_request_gets_the_native_answer_over_raw_http_1_0():
    """Thinker's real requests are tried too, where they lie beside the checkout."""
    bodies = {json.dumps(view()).encode(): "unit:1", json.dumps(hurry()).encode(): "hurry:none"}
    for path in SAMPLES:
        known = (id for start, id in NATIVE.items() if path.name.startswith(start))
        bodies[path.read_bytes()] = next(known, "tech:39")
    async with engine() as game:
        for body, native in bodies.items():
            for headers in b"", b"Host: 127.0.0.1\r\nContent-Type: application/json\r\n":
                assert await over_http_1_0(game.url, body, headers) == native
        assert (await game.get("coverage"))["degrade_rate"] == 0


async def test_a_name_in_the_games_code_page_is_accepted():
    body = json.dumps(view(base="Ça va"), ensure_ascii=False).encode("latin-1")
    async with engine() as game:
        assert await over_http_1_0(game.url, body) == "unit:1"


async def test_a_models_words_cannot_pass_for_the_choice():
    trap = '"action_id": "unit:0"'
    reply = json.dumps({"schema_version": trap, "notes": trap} | json.loads(says("facility:3")))
    async with engine(model=model(reply)) as game:
        assert await over_http_1_0(game.url, json.dumps(view()).encode()) == "facility:3"


async def test_unknown_fields_are_kept_at_every_level():
    options = [{"id": "a", "action": "A", "cost": {"deep": [1]}}]
    given = view(mood="calm", action_space=options, fairness={"x": 1}, trace={"y": 2})
    async with engine() as game:
        await game.decide(given)
        _, seen = await game.last()
    assert (seen["mood"], seen["fairness"]["x"], seen["trace"]["y"]) == ("calm", 1, 2)
    assert seen["action_space"][0]["cost"] == {"deep": [1]}


async def test_bad_input_is_refused_by_name_and_the_server_carries_on():
    missing = {key: value for key, value in view().items() if key != "faction"}
    bad = {
        json.dumps(missing): "faction: Field required",
        json.dumps(view(turn="soon")): "turn: ",
        json.dumps(view(turn=10**30)): "turn: ",
        json.dumps(view(scope="galaxy")): "scope: ",
        json.dumps(view(action_space=[{"action": "x"}])): "action_space.0.id: ",
        json.dumps(view(metrics={"a": "many"})): "metrics.a: ",
        json.dumps(view(action_space=view()["action_space"] * 4000)): "action_space: ",
        json.dumps(view(metrics={"a": float("nan")})): "not JSON",
        json.dumps(view(base="\ud800")): "not JSON",
        json.dumps(view())[:-5]: "not JSON",
        "[" * 5000: "not JSON",
        "[]": "dictionary",
        "": "engine: Field required",
    }
    async with engine() as game:
        for body, named in bad.items():
            response = await game.client.post("decide", content=body)
            assert response.status_code == 422 and named in response.json()["detail"]
        for huge in view(memory="x" * 9 * 2**20), view(memory="x" * (2 * 2**20 - 600)):
            assert (await game.client.post("decide", json=huge)).status_code == 413
        assert await game.decide(view()) == ["unit:1"]
        assert (await game.get("coverage"))["decisions"] == 1


async def test_each_decision_is_one_run_of_six_phases_that_replays():
    async with GameBrain(":memory:", model=model(says("x"), says("unit:0"))) as brain:
        orders = await brain.decide(view())
        assert [(it.action_id, it.reason) for it in orders.choices] == [("unit:0", "Why not.")]
        (run,) = await brain.runtime.runs(agent="gamebrain.Decider")
        assert len((await brain.runtime.trace(run.id)).phases) == 6
        await brain.runtime.replay(run.id)
        with pytest.raises(UsageError, match="scope: "):
            await brain.decide(view(scope=None))


async def test_a_second_brain_cannot_share_a_log(db):
    async with GameBrain(db):
        with pytest.raises(UsageError, match="another game brain"):
            await GameBrain(db).__aenter__()
    async with GameBrain(db) as brain:
        assert not (await brain.decide(view())).degraded


@pytest.mark.parametrize("deadline", [0, 1])
async def test_the_longest_view_is_recorded_though_its_record_repeats_it(deadline, db):
    text = "x" * (2 * 2**20 - 2000)
    async with GameBrain(db) as brain:
        await brain.decide(view(grounding=[text], decision_deadline_ms=deadline))
        await brain.decide(view(fairness={"handicaps": [{"id": text}]}))
        with pytest.raises(LimitError):
            await brain.decide(view(grounding=[text, text]))
        with pytest.raises(UsageError, match="not JSON"):
            await brain.decide(view(odd=object()))
    async with GameBrain(db) as brain:
        assert (await brain.coverage())["decisions"] == 2
