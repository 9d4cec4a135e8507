"""The JSONL log, and the commands that read it or check a launch."""

import hashlib
import json

import pytest

from tests.gamebrain.helpers import ALPHAX, engine, hurry, model, says, serving, view
from tests.support.shop import ampere


def gamebrain(folder, *arguments, **options):
    return ampere("gamebrain", *arguments, cwd=folder, **options)


async def record(folder, **settings):
    files = {"decision_log": folder / "game.jsonl", "world_view_store": folder / "views"}
    async with engine(folder / "ampere.db", **files, **settings) as game:
        for given in view(base="Café"), hurry(), view(turn=71, surface_id="base.magic"):
            await game.decide(given)
        return await game.get("coverage"), game.brain.game_id


@pytest.mark.slow
async def test_each_decision_is_one_line_whose_views_are_stored_by_hash(tmp_path):
    await record(tmp_path, model=model(says("unit:0"), says("hurry:now")))
    text = (tmp_path / "game.jsonl").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    hashes = [digest for it in lines for digest in (it["world_view_hash"], *it["repair_inputs"])]
    assert (len(lines), len(set(hashes))) == (3, 4)
    for digest in hashes:
        stored = (tmp_path / "views" / f"{digest.replace(':', '-')}.json").read_bytes()
        assert digest == f"sha256:{hashlib.sha256(stored).hexdigest()}"
        assert list(json.loads(stored)) == sorted(json.loads(stored)) and b'"year":null' in stored
    for path in tmp_path.glob("ampere.db-projections*"):
        path.unlink()
    assert gamebrain(tmp_path, "records", "--store", "again").stdout == text
    again, first = ({it.name for it in (tmp_path / name).iterdir()} for name in ("again", "views"))
    assert again == first


async def test_a_file_that_cannot_be_written_costs_no_decision(tmp_path):
    async with engine(decision_log=tmp_path) as game:
        assert not (await game.post("decide", view()))["degraded"]
        telemetry = (await game.get("health"))["telemetry"]
    assert not telemetry["healthy"] and "not in its files" in telemetry["failures"][0]


@pytest.mark.slow
@pytest.mark.contract
async def test_coverage_is_the_same_from_the_route_the_log_and_the_file(tmp_path):
    covered, _ = await record(tmp_path, model=model(says("unit:0"), "Oops."))
    assert (covered["surfaces_fired"], covered["unknown_surface_ids"]) == (2, ["base.magic"])
    assert (covered["llm_decisions"], covered["degrade_rate"]) == (2, 0.3333)
    saved = "\ufeff" + (tmp_path / "game.jsonl").read_text().replace("\n", "\r\n\r\n")
    (tmp_path / "saved.jsonl").write_text(saved)
    for source in (), ("game.jsonl",), ("saved.jsonl",):
        done = gamebrain(tmp_path, "coverage", *source, "--max-degrade-rate", 0.3)
        assert json.loads(done.stdout) == covered and done.returncode == 1
        assert "not offered" in done.stderr and "above 0.3" in done.stderr
    (tmp_path / "torn.jsonl").write_text(saved[:-50])
    assert "line 5" in gamebrain(tmp_path, "coverage", "torn.jsonl").stderr


@pytest.mark.slow
async def test_replay_tells_a_faithful_record_from_a_diverged_or_incomplete_one(tmp_path):
    def replay(*options):
        done = gamebrain(tmp_path, "replay", *options)
        return done.returncode, json.loads(done.stdout)

    await record(tmp_path)
    assert gamebrain(tmp_path, "coverage").returncode == 0
    files = "game.jsonl", "--store", "views"
    status, report = replay(*files, "--exact")
    assert (status, report["matched"], report["deterministic"]) == (0, 3, True)
    assert replay("--exact") == (0, report)
    await record(tmp_path, model=model(says("unit:0"), says("hurry:none")))
    assert (replay(*files)[0], replay(*files, "--exact")[0], replay()[1]["diverged"]) == (0, 1, 2)
    for path in (tmp_path / "views").iterdir():
        if "base.hurry" in path.read_text():
            path.unlink()
    status, report = replay(*files)
    assert (status, report["surfaces_lost"], report["missing_inputs"]) == (1, ["base.hurry"], 2)


@pytest.mark.slow
async def test_one_game_is_exported_as_a_run_and_given_to_shuttle(tmp_path):
    def export(*options, **more):
        return gamebrain(tmp_path, "export-run", "game.jsonl", "--agent", "a; b", *options, **more)

    _, game_id = await record(tmp_path)
    assert export("--dry-run").returncode == 0
    rows = [json.loads(line) for line in (tmp_path / "game.shuttle.jsonl").open()]
    steps = [row.get("step", row["type"]) for row in rows]
    assert steps == ["define", "start", "decide", "decide", "finish"]
    assert rows[1]["run"] == f"na-{game_id}" and rows[2]["at"] < rows[3]["at"]
    path = {"env": {"PATH": str(tmp_path)}}
    assert "not on PATH" in export(**path).stderr
    (tmp_path / "shuttle").write_text('#!/bin/sh\nprintf "<%s>" "$1" "$3" "$4"')
    (tmp_path / "shuttle").chmod(0o755)
    assert "<import-run><--agent><a; b>" in export(**path).stdout
    await record(tmp_path)
    assert "2 games" in export("--dry-run").stderr
    assert export("--dry-run", "--game", game_id).returncode == 0
    assert "no decisions" in export("--dry-run", "--game", "other").stderr


@pytest.mark.slow
def test_check_refuses_the_wrong_brain_or_no_rules(tmp_path):
    def check(*options):
        done = gamebrain(tmp_path, "check", "--url", url, "--brain", *options)
        return done.returncode, done.stderr

    with serving(cwd=tmp_path) as (_, url):
        status, why = check("model")
        assert status == 1 and "is scripted, not model" in why and "no rules for thinker" in why
        assert check("scripted", "--ungrounded") == (0, "")
        (tmp_path / "alphax.txt").write_text(ALPHAX, "latin-1")
        gamebrain(tmp_path, "ingest", "alphax.txt")
        assert check("scripted") == (0, "")
    status, why = check("scripted")
    assert status == 2 and "no game brain answers" in why


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coverage", "records", "replay", "facts"])
def test_a_missing_log_is_not_an_empty_one(name, tmp_path):
    done = gamebrain(tmp_path, name)
    assert done.returncode == 2 and "no log at" in done.stderr and not any(tmp_path.iterdir())
