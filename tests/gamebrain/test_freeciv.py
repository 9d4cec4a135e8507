"""The game brain plays Freeciv, on the real server."""

import gzip
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import threading
import time
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from ampere import AmpereError, UsageError
from ampere_gamebrain import GameBrain
from ampere_gamebrain.freeciv import Save, Setup, estimate, find_server, play_game
from tests.support.loopback import QuietHandler, Server
from tests.support.shop import ampere, start

SEED = 102


@pytest.fixture(autouse=True)
def installed():
    try:
        find_server()
    except UsageError as error:
        pytest.skip(str(error))


class Puppet(Server):
    """A brain that answers each view with `choose(view)`, and keeps all that it is sent."""

    def __init__(self, choose=lambda view: None, **orders):
        sent = self.sent = {"/turn": [], "/decide": [], "/outcome": []}

        class Handler(QuietHandler):
            def do_GET(self, reply=None):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                sent[self.path].append(body)
                choice = self.path == "/decide" and choose(body)
                self.do_GET({"choices": [{"action_id": choice}] if choice else [], **orders})

        super().__init__(Handler)

    def handle_error(self, *_):
        pass  # a game that is stopped hangs up on us


async def played(setup, choose=lambda view: None, **orders):
    with Puppet(choose, **orders) as brain:
        return await play_game(brain.url, setup), brain.sent


def preferring(*labels):
    def choose(view):
        offered = {action["action"]: action["id"] for action in view["action_space"]}
        return next((offered[label] for label in labels if label in offered), None)

    return choose


def servers_of(parent):
    children = map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    return [pid for pid in children if "freeciv" in Path(f"/proc/{pid}/comm").read_text()]


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
async def save(tmp_path):
    await played(Setup(SEED, 12, save_to=tmp_path / "turn12.sav.gz"))
    return tmp_path / "turn12.sav.gz"


@pytest.mark.slow
async def test_the_brains_choices_are_read_back_as_applied(db):
    native, _ = await played(Setup(101, 30))
    async with GameBrain(db) as brain, brain.serve(port=0) as url:
        result = await play_game(url, Setup(101, 30))
        coverage = await brain.coverage()
        async with httpx.AsyncClient(trust_env=False) as client:
            stats = (await client.get(f"{url}outcomes")).json()["stats"]
    tally = result.tally
    assert tally.changed > tally.diverged and tally.degraded == 0
    assert tally.decisions == tally.applied + tally.diverged == coverage["decisions"]
    assert (stats["applied"], stats["diverged"]) == (tally.applied, tally.diverged)
    assert result.scores != native.scores


@pytest.mark.slow
async def test_what_is_ordered_comes_to_pass():
    choose = preferring("Warriors", "Hurry production")
    _, sent = await played(Setup(SEED, 12), choose)
    views = sent["/decide"]
    hurry = next(view for view in views if view["surface_id"] == "base.hurry")
    after = views[views.index(hurry) + 1]["metrics"]
    assert hurry["subjects"] == ["Warriors"]
    assert (hurry["metrics"]["military_units"], after["military_units"]) == (0, 1)
    assert after["energy_reserves"] < hurry["metrics"]["energy_reserves"]
    assert [announced["turn"] for announced in sent["/turn"]] == list(range(1, 13))
    assert len({view["trace"]["traceparent"] for view in views}) == len(views)


async def test_a_view_shows_only_the_players_that_were_met():
    _, sent = await played(Setup(SEED, 10))
    first, last = sent["/decide"][0], sent["/decide"][-1]
    assert (first["contacts"], list(first["scores"])) == ([], [first["faction"]])
    assert last["contacts"] and {*last["scores"]} <= {"Ampere", *last["contacts"]}


@pytest.mark.slow
async def test_a_seed_always_gives_the_same_game():
    async def game(seed):
        result, sent = await played(Setup(seed, 20), preferring("Workers"))
        return result.scores, [view | {"run_id": "", "trace": ""} for view in sent["/decide"]]

    assert await game(SEED) == await game(SEED) != await game(SEED + 1)


@pytest.mark.slow
async def test_repeating_the_native_choice_changes_nothing():
    alone, _ = await played(Setup(SEED, 25))
    echoed, _ = await played(Setup(SEED, 25), lambda view: view["native_choice"])
    assert (alone.scores, alone.tally.decisions) == (echoed.scores, echoed.tally.decisions)
    assert alone.tally.applied == echoed.tally.changed == 0 < echoed.tally.applied


@pytest.mark.slow
async def test_an_overwritten_choice_is_recorded_as_diverged():
    choose = preferring("Bronze Working", "Warriors", "Do not hurry")
    result, sent = await played(Setup(SEED, 30), choose)
    diverged = [report for report in sent["/outcome"] if report["event"] == "divergence"]
    assert len(diverged) == result.tally.diverged
    surfaces = {report["surface_id"] for report in diverged}
    assert surfaces == {"faction.tech", "base.production", "base.hurry"}
    for report in diverged:
        story = [it for it in sent["/outcome"] if it["traceparent"] == report["traceparent"]]
        assert [it["event"] for it in story] == ["applied", "divergence"]
        assert report["applied_item_name"] != report["intended_item_name"]


@pytest.mark.slow
async def test_a_choice_that_never_took_is_not_applied():
    result, sent = await played(Setup(SEED, 5), lambda view: "unit:199")
    assert result.tally.diverged == result.tally.decisions > 0 == result.tally.applied
    assert {report["event"] for report in sent["/outcome"]} == {"divergence"}


async def test_degraded_orders_are_not_counted_as_the_brains():
    result, _ = await played(Setup(SEED, 5), lambda view: view["native_choice"], degraded=True)
    assert result.tally.degraded == result.tally.decisions > 0 == result.tally.applied


@pytest.mark.slow
async def test_a_game_whose_server_stalls_is_stopped():
    frozen = []

    def freeze():
        frozen.extend(servers_of(os.getpid()))
        os.kill(frozen[0], signal.SIGSTOP)

    with Puppet() as brain, pytest.raises(AmpereError, match="stalled: freeciv-server"):
        await play_game(brain.url, Setup(SEED, 50, patience=4), freeze)
    assert not is_running(frozen[0])


@pytest.mark.slow
async def test_a_game_whose_brain_stalls_is_stopped():
    with (
        Puppet(lambda view: brain.closing.wait()) as brain,
        pytest.raises(AmpereError, match="stalled: the brain"),
    ):
        await play_game(brain.url, Setup(SEED, 50, patience=4))
    assert servers_of(os.getpid()) == []


async def test_a_server_that_dies_ends_the_game():
    def crash():
        os.kill(servers_of(os.getpid())[0], signal.SIGKILL)

    with Puppet() as brain, pytest.raises(AmpereError, match="closed the connection"):
        await play_game(brain.url, Setup(SEED, 50), crash)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_server_outlives_its_command(stop, tmp_path):
    asked = threading.Event()
    with (
        Puppet(lambda view: asked.set() or brain.closing.wait()) as brain,
        start(
            "gamebrain", "play", "--url", brain.url, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}
        ) as command,
    ):
        try:
            assert asked.wait(60)
            [server] = servers_of(command.pid)
            assert "Uid:\t0\t" not in Path(f"/proc/{server}/status").read_text()
            os.kill(server, signal.SIGSTOP)  # so that it cannot leave of its own accord
            command.send_signal(stop)
            command.wait(60)
            assert ("abandoned" in command.stderr.read()) == (stop != signal.SIGKILL)
        finally:
            command.kill()
    for _ in range(1000):
        if not is_running(server):
            return
        time.sleep(0.01)
    os.kill(server, signal.SIGKILL)
    pytest.fail("the server is still there")


@pytest.mark.slow
def test_play_prints_scores_and_counts_and_saves(tmp_path):
    options = ("--seed", SEED, "--turns", 8, "--save-to", "kept")
    done = ampere("gamebrain", "play", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "after turn 8" in done.stdout and "(our seat)" in done.stdout
    assert re.search(r"decisions [1-9].*applied [1-9].*degraded 0", done.stdout)
    assert b"\nturn=8\n" in gzip.decompress((tmp_path / "kept").read_bytes())


@pytest.mark.slow
def test_ab_pairs_the_arms_by_seed(tmp_path):
    options = ("--seed", SEED, "--seeds", 2, "--turns", 12, "--json")
    done = ampere("gamebrain", "ab", *options, cwd=tmp_path)
    native, scripted = json.loads(done.stdout)["arms"]
    pairs = list(zip(native["games"], scripted["games"], strict=True))
    assert [(a["seed"], b["seed"]) for a, b in pairs] == [(SEED, SEED), (SEED + 1, SEED + 1)]
    assert scripted["difference"]["mean"] == sum(b["score"] - a["score"] for a, b in pairs) / 2
    assert len(scripted["difference"]["interval"]) == 2
    assert native["tally"]["decisions"] > 0 == native["tally"]["applied"]
    assert scripted["tally"]["applied"] > 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_ab_plays_from_a_checksummed_save(save, tmp_path):
    options = ("--arm", "native", "--arm", "native", "--seeds", 1, "--turns", 10)
    done = ampere("gamebrain", "ab", "--save", save, *options, cwd=tmp_path)
    assert hashlib.sha256(save.read_bytes()).hexdigest() in done.stdout
    assert "against native +0.0\n" in done.stdout
    assert "One game gives no interval" in done.stdout


@pytest.mark.slow
async def test_a_save_carries_on_in_a_different_way_for_each_seed(save):
    async def game(seed):
        result, sent = await played(Setup(seed, 25, Save.at(save)))
        assert (sent["/turn"][0]["turn"], result.last_turn) == (12, 36)
        return [view["metrics"] for view in sent["/decide"]]

    assert await game(1) == await game(1) != await game(2)


@pytest.mark.slow
async def test_somebody_elses_save_can_be_played(save):
    text = gzip.decompress(save.read_bytes()).replace(b'"ampere"', b'"somebody"')
    save.write_bytes(text.replace(b'ai.level="Away"', b'ai.level="Hard"'))
    result, _ = await played(Setup(1, 15, Save.at(save)), preferring("Workers", "Do not hurry"))
    assert result.last_turn == 26 and result.tally.applied > 0


@pytest.mark.slow
async def test_a_changed_or_broken_save_is_refused(save):
    setup = Setup(1, 1, Save.at(save))
    text = gzip.decompress(save.read_bytes())
    for broken in (b"", b"junk", text[: len(text) // 2]):
        save.write_bytes(broken)
        with pytest.raises(UsageError, match="has changed"):
            await played(setup)
        with pytest.raises(UsageError, match="is not a save"):
            await played(replace(setup, save=Save.at(save)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--save absent", "there is no save at absent"),
        ("--save-to absent/game", "cannot save to absent/game"),
        ("--url {closed}", "cannot reach the brain at {closed}"),
        ("--url {closed} --model any", "has its own --model"),
    ],
)
def test_bad_input_gets_one_line(options, complaint, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        done = ampere("gamebrain", "play", *options.format(closed=closed).split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint.format(closed=closed) in done.stderr


async def test_a_missing_server_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(UsageError, match="is not installed"):
        await played(Setup(SEED, 1))


@pytest.mark.parametrize(("count", "tabled"), [(2, 12.706), (3, 4.303), (10, 2.262), (121, 1.980)])
def test_intervals_agree_with_the_table_of_t(count, tabled):
    one_standard_error = estimate([count] + [0] * (count - 1))
    assert one_standard_error.interval == pytest.approx((1 - tabled, 1 + tabled), abs=0.002)


@pytest.mark.slow
async def test_a_government_is_offered_once_when_it_is_discovered_and_the_choice_takes():
    choose = preferring("Monarchy", "Code of Laws", "Alphabet", "Ceremonial Burial")
    _, sent = await played(Setup(1001, 60), choose)
    [view] = [view for view in sent["/decide"] if view["surface_id"] == "faction.se"]
    offered = {action["id"]: action["action"] for action in view["action_space"]}
    assert list(offered.values()) == ["Despotism", "Monarchy"]
    assert offered[view["native_choice"]] == "Despotism"
    told = [it for it in sent["/outcome"] if it["surface_id"] == "faction.se"]
    assert [(it["event"], it["applied_item_name"]) for it in told] == [("applied", "Monarchy")]
