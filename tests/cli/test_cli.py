import json
import os
import pty
import select
import shutil
import subprocess
import sys

import pytest

from tests.support.provider import Status
from tests.support.shop import ampere, start

APP = '''
from ampere import Agent, Event, tool
from ampere.plugins import NativeAction
from ampere.testing import ScriptedModel, ToolCall

print("loading")

class Asked(Event):
    order: str

class Clerk(Agent[Asked, str]):
    """Decide."""

    @tool(requires=[NativeAction("refund")], approval=True)
    def refund(self, order: str) -> str:
        return "paid \\x1b]0;owned\\x07[bold red]:smile:"

refund = ToolCall("refund", {"order": "A17"})
model = ScriptedModel(lambda request: refund if request.step == 1 else request.messages[-1].text)
'''
RUN = ("run", "app.py", "Asked", '{"order": "A17"}')
MAY_REFUND = ("grant", "Clerk", "native_action:refund")


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return lambda *arguments, **options: ampere(*arguments, cwd=tmp_path, **options)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
@pytest.mark.contract
def test_json_stands_alone_on_standard_output(cli):
    (run,) = lines(cli(*RUN, "--json"))
    assert run == {
        "id": run["id"],
        "status": "completed",
        "output": "Error: refund needs native_action:refund, which is not granted",
    }
    assert lines(cli("runs", "--json")) == [run]
    (trace,) = lines(cli("trace", run["id"], "--json"))
    assert [phase["name"] for phase in trace["phases"]] == [
        "perceive",
        "recall",
        "observe",
        "plan",
        "execute",
        "learn",
    ]
    events = lines(cli("events", "--json"))
    assert [event["position"] for event in events] == list(range(1, len(events) + 1))
    assert (
        lines(cli("trace", run["id"], "--prompt", "plan.1", "--json"))[0]["instructions"]
        == "Decide."
    )


@pytest.mark.slow
def test_grant_ask_answer_resume_and_text_stays_text(cli):
    cli(*MAY_REFUND)
    waiting = cli(*RUN)
    (question,) = lines(cli("inbox", "--json"))
    assert f"ampere answer {question['id']} yes|no" in waiting.stdout
    assert cli("answer", question["id"][:5], "yes").returncode == 0
    for command in (("resume", "app.py"), ("trace", question["run"]), ("runs",)):
        shown = cli(*command, env={"FORCE_COLOR": "1"}).stdout
        assert r"paid \x1b]0;owned\x07[bold red]:smile:" in shown
        assert "\x07" not in shown
    cli("revoke", "Clerk", "native_action:refund")
    assert "revoked" in lines(cli(*RUN, "--json"))[0]["output"]


@pytest.mark.slow
def test_a_question_is_answered_inline_on_a_terminal(cli, tmp_path):
    cli(*MAY_REFUND)
    ours, theirs = pty.openpty()
    screen = b""

    def expect(text):
        nonlocal screen
        while text not in screen:
            assert select.select([ours], [], [], 60)[0], screen
            screen += os.read(ours, 4096)
        screen = screen.partition(text)[2]

    with start(
        *RUN, cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "dumb"}
    ) as process:
        for typed in (b"perhaps\r", b"no too dear\r"):
            expect(b"for later")
            os.write(ours, typed)
            expect(b"answer yes or no" if b"perhaps" in typed else b"a person said no. too dear")
        expect(b"completed")
    assert process.returncode == 0


@pytest.mark.slow
def test_replay_export_fork_diff_and_cancel(cli, tmp_path):
    (run,) = lines(cli(*RUN, "--json"))
    (fork,) = lines(
        cli("fork", "app.py", run["id"], "--at", "execute.1", "--result", "paid", "--json")
    )
    (compared,) = lines(cli("diff", run["id"], fork["id"], "--json"))
    assert (fork["output"], compared["second"]["output"]) == ("paid", "paid")
    assert "≠ output" in cli("diff", run["id"], fork["id"]).stdout

    cli("export", run["id"], "run.jsonl")
    assert cli("replay", "app.py", "run.jsonl").returncode == 0
    (tmp_path / "app.py").write_text(APP.replace("Decide.", "Refuse all."))
    before = (tmp_path / "ampere.db").read_bytes()
    diverged = cli("replay", "app.py", run["id"])
    assert (diverged.returncode, (tmp_path / "ampere.db").read_bytes()) == (1, before)
    assert "-Decide.\n+Refuse all." in diverged.stdout
    assert "had already completed" in cli("cancel", run["id"]).stderr


@pytest.mark.slow
def test_history_is_imported_and_listed(cli, tmp_path):
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "Grüß"}]\r\n', "utf-8-sig")
    assert lines(cli("history", "Clerk", "ann", "--import", "chat.json", "--json")) == [
        [{"role": "user", "content": "Grüß"}]
    ]


def assert_one_line(done, cause):
    (line,) = [line for line in done.stderr.splitlines() if line != "loading"]
    assert done.returncode != 0
    assert cause in line


TWINS = APP + '\nclass Other(Event, name="Asked"): ...'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (APP, ("run", "app.py", "Nope", "{}"), "no event type Nope; it has Asked"),
        (APP, ("run", "app.py", "Asked", '{"order": '), "Invalid JSON"),
        (APP, ("run", "app.py", "Asked", '{"ordre": "A17"}'), "order: Field required"),
        (APP, ("run", "missing.py", "Asked"), "no file missing.py"),
        (APP + "model = None", RUN, "Clerk needs a model"),
        (TWINS, RUN, "two event classes have the wire name 'Asked'"),
        ("\n1 / 0", RUN, "app.py, line 2: ZeroDivisionError"),
        ("", RUN, "has no agent"),
        (APP, (*RUN, "--db", "app.py"), "is not an Ampere log"),
        (APP, (*RUN, "--db", "no/such.db"), "does not exist"),
        (APP, ("runs",), "there is no log at ampere.db"),
        (APP, ("grant", "Clerk", "refund"), "write KIND:VALUE"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, tmp_path, source, arguments, cause):
    (tmp_path / "app.py").write_text(source)
    assert_one_line(cli(*arguments), cause)
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["app.py"]
    assert (tmp_path / "app.py").read_text() == source


@pytest.mark.slow
def test_a_read_only_folder_gets_one_line(cli, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    # Root may write anywhere, until it gives that right up.
    prefix = [shutil.which("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert_one_line(cli(*RUN, "--db", "locked/ampere.db", prefix=prefix), "locked is read-only")


@pytest.mark.slow
def test_a_provider_failure_gets_one_line_and_is_recorded(cli, provider):
    provider.replies = [Status(404, "The model does not exist")]
    assert_one_line(cli(*RUN, "--model", "openai/gpt-0"), "The model does not exist")
    assert "The model does not exist" in cli("runs", "--status", "failed").stdout


@pytest.mark.slow
def test_import_and_help_load_no_model_library():
    script = """
import sys, ampere, ampere.cli
try:
    ampere.cli.app(["--help"])
except SystemExit:
    print({"litellm", "mistralrs", "huggingface_hub"} & set(sys.modules))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "replay" in shown and shown.endswith("set()\n")


def install_commands(folder, *names):
    (info := folder / "some-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: some\nVersion: 1\n")
    entries = "".join(f"{name} = {name}:app\n" for name in names)
    (info / "entry_points.txt").write_text(f"[ampere.commands]\n{entries}")


@pytest.mark.slow
def test_an_installed_app_adds_a_command_and_a_broken_one_harms_no_other(tmp_path):
    install_commands(tmp_path, "shop", "gone")
    (tmp_path / "shop.py").write_text(
        "import typer\nfrom ampere.cli import Db, command, say\napp = typer.Typer()\n"
        "@app.command()\n@command\nasync def where(db: Db = 'x'):\n    say(db)\n    return 3\n"
    )
    done = ampere("shop", "where", cwd=tmp_path, env={"AMPERE_DB": "shop.db"})
    assert (done.returncode, done.stdout, done.stderr) == (3, "shop.db\n", "")
    listed = ampere("--help", cwd=tmp_path)
    assert "shop" in listed.stdout and "cannot load the command gone" in listed.stderr


@pytest.mark.slow
def test_an_apps_subcommand_may_run_for_longer_than_the_time_allowed_for_exiting(tmp_path):
    install_commands(tmp_path, "shop")
    (tmp_path / "shop.py").write_text(
        "import asyncio, typer\nfrom ampere import Limits\nfrom ampere.cli import command, say\n"
        "app = typer.Typer()\n@app.callback(invoke_without_command=True)\n@command\n"
        "async def main(ctx: typer.Context):\n    say('main')\n"
        "@app.command()\n@command\nasync def stay():\n"
        "    await asyncio.sleep(Limits().shutdown_seconds + 1)\n    say('stayed')\n"
    )
    assert ampere("shop", "stay", cwd=tmp_path).stdout == "stayed\n"
