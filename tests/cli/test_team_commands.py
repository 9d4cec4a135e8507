"""Teams from the command line and in the browser."""

import json
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter

import pytest
from playwright.async_api import expect

from ampere.arcs import Arc, Board, Breakdown, Role
from ampere.testing import ToolCall
from tests.support.browser import client_of, served
from tests.support.provider import calls
from tests.support.shop import ROOT, ampere, needs_sandbox
from tests.support.teams import NO, YES, in_turn, playing

MODEL = {"AMPERE_MODEL": "openai/gpt-6-luna"}
HOSTILE = "<img src=x onerror=alert(1)> [red]\x1b[2J"

TEAM = """
import os, pathlib, signal
from ampere.arcs import Arc, Breakdown, Role, Verdict
from ampere.testing import ScriptedModel, ToolCall

roles = [Role("pm"), Role("code", for_each="pm", plugins="board"), Role("qa", verdict=True)]
arc = Arc("ship", roles)

def reply(request):
    role, told = request.agent[5:], request.messages[0].text
    with open("calls.txt", "a") as file:
        print(role, file=file)
    if role == "qa" and (fault := pathlib.Path("fault")).exists():
        fault.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    if "dear" in told and told.endswith("right") and request.step == 1:
        return ToolCall("block_ticket", {"id": "T1", "reason": "$9", "kind": "cost_approval"})
    if role == "pm":
        return Breakdown(summary="halves", parts=["left", "right"])
    return Verdict(approved="badly" not in told, reason="I looked") if role == "qa" else "built"

model = ScriptedModel(reply)
"""


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "team.py").write_text(TEAM)
    return lambda line, **options: ampere(*shlex.split(line), cwd=tmp_path, **options)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_an_arc_shows_its_progress_and_its_exit_status_says_whether_it_succeeded(cli):
    done = cli(f"arc run team.py --goal 'Build {HOSTILE}'")
    assert done.returncode == 0 and "--allow board" in done.stderr
    assert re.search("pm +begins.*code/2 +completed: built.*total +4.*success", done.stdout, re.S)
    assert "[red]" in done.stdout and "\x1b" not in done.stdout
    done = cli("arc run team.py --goal 'Build it badly' --json")
    (run,) = lines(done)
    assert (done.returncode, run["status"], run["output"]["success"]) == (1, "completed", False)
    assert re.search("team.*ship.code plan  2 calls", cli(f"trace {run['id']}").stdout, re.S)


@pytest.mark.slow
def test_an_arc_resumes_after_kill_9_and_replays_without_its_model(cli, tmp_path):
    (tmp_path / "fault").touch()
    assert cli("arc run team.py --goal Build").returncode == -signal.SIGKILL
    (standing,) = lines(cli("status --json"))
    assert [(team["closed"], team["tasks"]) for team in standing["teams"]] == [(4, 5)]
    assert "success: every check passed" in cli("resume team.py").stdout
    assert "in 5 runs" in cli(f"replay team.py {standing['teams'][0]['run']}").stdout
    assert Counter((tmp_path / "calls.txt").read_text().split()) == {"pm": 1, "code": 2, "qa": 2}


@pytest.mark.slow
def test_a_blocked_team_waits_for_an_answer_or_is_cancelled_from_another_process(cli):
    assert "ampere answer" in cli("arc run team.py --goal 'Build it dear' --allow board").stdout
    assert re.search("T1 +waiting_for_human", cli("threads").stdout)
    assert re.search("T1 +ship waiting, 2 of 5 tasks", shown := cli("status").stdout)
    assert cli(f"cancel {shown.split()[-1]}").returncode == 0
    (standing,) = lines(cli("status --json"))
    assert (standing["runs"], standing["questions"]) == ({"cancelled": 2, "completed": 2}, 0)


@pytest.mark.slow
def test_a_person_opens_moves_and_discusses_tickets(cli):
    assert lines(cli("tickets --open 'Boil water' --priority high --json"))[0]["id"] == "T1"
    refused = cli("tickets t1 --move blocked")
    assert refused.returncode == 2 and "T1 cannot go from backlog to blocked" in refused.stderr
    assert "T1 ready Boil water" in cli("tickets T1 --move ready").stdout
    assert re.search("T1 +ready +high +Boil water", cli("tickets --status ready").stdout)
    assert "a person: Which kettle?" in cli("threads T1 --post 'Which kettle?'").stdout


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("arc run research-paper --goal ' '", "the goal is empty"),
        ("arc run reserch --goal x", "there is no arc 'reserch'"),
        ("arc run wrong.yaml --goal x", "wrong.yaml: order names the unknown role 'b'"),
        ("arc run here.yaml --goal x --allow files", "could rewrite its own log"),
    ],
)
def test_bad_input_is_refused_before_a_log_is_made(cli, tmp_path, line, reason):
    (tmp_path / "wrong.yaml").write_text("name: x\nagents: [role: a]\norchestration: {order: b}")
    (tmp_path / "here.yaml").write_text("name: x\nagents: [role: a]\nworkspace: .")
    done = cli(line, env=MODEL)
    assert done.returncode == 2 and reason in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "ampere.db").exists()


@pytest.mark.slow
def test_an_overlaid_arc_is_listed_recorded_through_litellm_and_graded_offline(
    cli, tmp_path, provider
):
    (tmp_path / ".ampere").mkdir()
    (tmp_path / ".ampere/arc.yaml").write_text(
        "name: research-paper\norchestration: {order: writer}"
    )
    assert re.search("research-paper +writer  ", cli("arc list").stdout)
    suite = (
        "probes: [{name: tea, arc: research-paper, goal: Tea, recording: r.jsonl, meters: {%s}}]"
    )
    (tmp_path / "suite.yaml").write_text(suite % "contains: oolong")
    assert "no recording yet" in cli("arc eval suite.yaml", env=MODEL).stderr
    provider.replies.append("Oolong is best.")
    assert "1 of 1 probe passed" in cli("arc eval suite.yaml --record", env=MODEL).stdout
    (tmp_path / "suite.yaml").write_text(suite % "contains: [oolong, sencha]")
    done = cli("arc eval suite.yaml --json", env=MODEL)
    assert (done.returncode, lines(done)[0]["scores"]) == (1, {"contains": 0.5})
    assert len(provider.requests) == 1


def edit(path, old, new):
    return calls(("edit_file", json.dumps({"path": path, "old": old, "new": new})))


@pytest.mark.slow
@needs_sandbox
def test_the_example_team_mends_a_test_and_cannot_cheat(cli, tmp_path, provider):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    _, _, set_up, run, _ = (ROOT / "examples/mend.py").read_text().split("\n", 4)
    subprocess.run([sys.executable, *set_up.split()[1:]], cwd=tmp_path, check=True)
    provider.replies += [
        calls(("run_command", '{"command": "python3 -B -m unittest"}')),
        "Centuries are not leap years.",
        edit("test_leap.py", "[2000, 2024]", "[1900, 2000, 2024]"),
        edit("leap.py", "% 4 == 0", "% 4 == 0 and year % 100 != 0"),
        "All tests pass.",
        edit("leap.py", "year % 100 != 0", "(year % 100 != 0 or year % 400 == 0)"),
        "Every fourth century is.",
    ]
    done = cli(run.removeprefix("ampere ").replace("MODEL", MODEL["AMPERE_MODEL"]))
    assert done.returncode == 0, done.stderr
    assert re.search("→ denied .*test +failed.*test#2 +completed", done.stdout, re.S)
    assert "FAILED" in provider.requests[1]["messages"][-1]["content"]
    subprocess.run([sys.executable, "-m", "unittest"], cwd=tmp_path / "scratch", check=True)


@pytest.mark.slow
async def test_the_board_and_an_arcs_graph_follow_the_team_in_a_browser(page):
    review = Role("qa", verdict=True, returns_to="code", max_rounds=2)
    arc = Arc("a", [Role("pm"), Role("code", for_each="pm"), review, Role("ship", plugins="board")])
    ask = ToolCall("block_ticket", {"id": "T1", "reason": HOSTILE, "kind": "authorization"})
    split = Breakdown(summary="halves", parts=["left", HOSTILE])
    model = playing((10, 2), pm=split, qa=in_turn(NO, YES), ship=[ask, "shipped"])
    async with served(*arc.agents, model=model, grants=arc.grants("board")) as (runtime, url):
        await page.goto(f"{url}#/board")
        await expect(page.get_by_text("The board is empty")).to_be_visible()
        await runtime.run(arc.goal(HOSTILE))
        card = page.get_by_role("region", name="blocked").get_by_role("link")
        await expect(card).to_contain_text("waits for you")
        await card.click()
        boxes = page.locator(".graph .task .note")
        so_far = ["completed", "2 of 2 parts", "failed", "2 of 2 parts", "completed"]
        await expect(boxes).to_have_text([*so_far, "in progress"])
        await expect(page.get_by_role("row", name="a.code plan")).to_contain_text("40 → 8")
        await expect(page.get_by_role("log")).to_contain_text("<img src=x")
        await runtime.answer((await runtime.inbox())[0].id, True)
        await expect(boxes).to_have_text([*so_far, "completed"])
        assert await page.locator("main img").count() == 0
        await page.get_by_role("link", name=(await Board(runtime).get("T1")).run[:8]).click()
        await page.get_by_role("option", name="asks a.pm").click()
        await expect(page.locator(".detail")).to_contain_text("halves")
        async with client_of(f"{url}api/") as client:
            assert (await client.get("board/T9")).status_code == 404
