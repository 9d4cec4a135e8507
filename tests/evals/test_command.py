"""`ampere eval`, as its tutorial uses it, and the page that shows it."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from playwright.async_api import expect

from tests.support.browser import faults_of_access, served
from tests.support.provider import calls
from tests.support.shop import ROOT, ampere

pytestmark = pytest.mark.slow

LONG = "Certainly. " * 50
DEAR = {"prompt_tokens": 9000, "completion_tokens": 20, "total_tokens": 9020}


def conversation(number):
    call = {
        "id": "c",
        "function": {"name": "cancel_trip", "arguments": json.dumps({"trip": number})},
    }
    return [
        {"role": "system", "content": "Help travellers."},
        {"role": "user", "content": f"Cancel trip {number}"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "cancelled"},
        {"role": "assistant", "content": LONG},
        {"role": "user", "content": "Bye"},
    ]


async def test_the_tutorial_goes_from_recordings_to_a_report_and_its_page(tmp_path, provider, page):
    (tmp_path / "conversations.json").write_text(
        json.dumps([{"traj": conversation(n)} for n in range(4)])
    )
    app = shutil.copy(ROOT / "examples/airline.py", tmp_path)
    subprocess.run([sys.executable, app, "5"], cwd=tmp_path, check=True)
    source = (tmp_path / "airline.py").read_text()
    (tmp_path / "airline.py").write_text(source.replace('CHANGE = ""', 'CHANGE = "Be short."'))
    before = ampere("events", "--json", cwd=tmp_path).stdout
    for number in 0, 1, 2, 99:
        provider.replies += [calls(("cancel_trip", f'{{"trip": {number}}}')), "Cancelled."]
    command = re.search(r"^ampere (eval .*)", (ROOT / "docs/first-eval.md").read_text(), re.M)[1]
    done = ampere(*shlex.split(command), "--at-once", "1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "4 of 4 cases" in done.stderr and 'cancel_trip {"trip": 99}' in done.stdout
    assert done.stdout.endswith("The variant is better in brief.\n")
    assert provider.requests[1]["messages"][0]["content"].endswith("Be short.")
    assert provider.requests[1]["messages"][-1]["content"] == "cancelled"
    assert ampere("events", "--json", cwd=tmp_path).stdout == before

    name = done.stdout.split()[1]
    provider.replies += [{"content": "Done.", "usage": DEAR}] * 4
    dearer = ampere(*shlex.split(command), "--against", name, cwd=tmp_path)
    assert dearer.returncode == 0
    assert dearer.stdout.endswith("better in steps, and worse in cost, which does not fail it.\n")

    provider.replies += [LONG] * 4
    worse = ampere(*shlex.split(command), "--against", name, "--json", cwd=tmp_path)
    assert (worse.returncode, json.loads(worse.stdout)["faults"]) == (1, ["brief got worse"])

    async with served(db=tmp_path / "ampere.db") as (_, url):
        await page.goto(f"{url}#/evals")
        await expect(page.locator("tbody .badge")).to_have_text(["failed", "passed", "passed"])
        assert await faults_of_access(page) == []
        await page.get_by_role("link", name=name).click()
        await expect(page.get_by_role("row", name="brief 4 0.00 1.00")).to_contain_text("better")
        assert await faults_of_access(page) == []
        await page.locator("a.whole").last.click()
        await expect(page.get_by_role("row", name="Output")).to_contain_text("Cancelled.")
        await expect(page.locator(".differs").filter(has_text="trip")).to_contain_text("skipped")


def test_cases_from_a_file_need_no_log_and_a_wrong_one_gets_one_line(tmp_path):
    app, cases = ROOT / "tests/support/chat_app.py", tmp_path / "cases.csv"
    cases.write_text("input,expected,tools\nlook,done: a kettle,look_up\nhi,hello,\n")
    done = ampere("eval", app, "--cases", cases, "--minimum", "0.9", cwd=tmp_path)
    assert done.returncode == 1 and "equals is below 0.9" in done.stdout and "2  hi" in done.stdout
    assert not (tmp_path / "ampere.db").exists()
    cases.write_text("input,expcted\nhi,x\n")
    done = ampere("eval", app, "--cases", cases, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (
        2,
        1,
    ) and "line 1: expcted" in done.stderr


def test_it_goes_on_after_a_budget_unless_a_module_of_the_app_has_changed(tmp_path, provider):
    (tmp_path / "app.py").write_text(
        "import prompts\nfrom ampere import Agent, UserMessage\n"
        "class Desk(Agent[UserMessage, str]):\n"
        "    def instructions(self, ctx): return prompts.TEXT\n"
    )
    (tmp_path / "cases.csv").write_text("input\nhi\n")
    command = [
        "eval",
        "app.py",
        "--cases",
        "cases.csv",
        "--model",
        "openai/gpt-6-luna",
        "--budget",
        "0",
    ]
    went_on = []
    for text in "Be brief.", "Be brief.", "Be very kind.":
        (tmp_path / "prompts.py").write_text(f"TEXT = {text!r}")
        done = ampere(*command, cwd=tmp_path)
        assert done.returncode == 2 and "larger budget" in done.stdout
        went_on.append("going on with" in done.stderr)
    assert went_on == [False, True, False]
