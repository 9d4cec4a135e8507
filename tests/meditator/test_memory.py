import asyncio
import itertools
import json
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from ampere import Runtime, UsageError
from ampere.testing import ToolCall
from ampere_meditator import Bid, Meditator
from ampere_meditator.events import Offered
from tests.meditator.helpers import (
    awake,
    bursts,
    git,
    impulse,
    journal,
    lived,
    mind,
    text_of,
    thinking,
    wordy,
)
from tests.support.provider import Pieces
from tests.support.shop import ampere, start

SMALL = '<m-memory tailLength="300" recentLength="200" blockMin="100"/>'
OLD_MEMORY = """# An older mind
<!-- meta: {"savedAt":"2020-01-01T00:00:00.000Z","formatVersion":1,"endedCleanly":false} -->
<!-- folds: 7 -->

## Story
I grew up by a weir.

## Recent
I counted herons.

## Tail
There were nine, and
## Tail of a heron

<!-- end -->
"""
OLD_FILES = {
    "memory.md": OLD_MEMORY,
    "journal/2020-01-01.md": "An old day.\n",
    "knowledge/birds/Herons.md": "Herons nest in trees.\n",
    "notes/notebook.md": "## 2020-01-01T00:00:00.000Z — Weirs\nA weir slows the river.\n",
    "facts/Y291bnQ.md": '<!-- fact: {"key":"count","pinned":true} -->\nnine herons',
    "manifest.json": '{"name": "ada", "born": "2019", "status": "resident", "runtimeSHA": "abc"}',
}


def old_home(home="memory/ada", **changed):
    for name, text in (OLD_FILES | changed).items():
        Path(home, name).parent.mkdir(parents=True, exist_ok=True)
        Path(home, name).write_text(text)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def reaching(tool, **arguments):
    return thinking(wordy, reaching_for=impulse("reach"), the_hands=ToolCall(tool, arguments))


async def thoughts_on_the_log():
    async with Runtime() as runtime:
        return [record.data["text"] async for record in runtime.events("meditator.Thought")]


@pytest.mark.slow
@pytest.mark.contract
async def test_sleep_is_announced_and_waking_tells_how_long_and_what_changed():
    first, second, third = thinking(), thinking(), thinking()
    await lived(mind(), first)
    closing = bursts(first)[-1]
    assert "going to sleep now. My memory is kept" in closing.messages[-1].text
    assert closing.settings["max_tokens"] == 130
    await lived(mind(), second)
    woken = bursts(second)[0].messages[-1].text
    assert re.search(
        r"number 2 is here\.\n\n> ⟂ I am waking, about .* after my last thought\.\n", woken
    )
    await lived(mind("You are someone else now."), third)
    assert "who I am has been changed" in text_of(bursts(third)[0])
    assert "crashed" not in journal()


async def test_a_mind_whose_memory_is_off_is_told_so_and_begins_anew():
    file, model = mind('<m-memory persist="off" journal="off"/>'), thinking()
    await lived(file, model)
    await lived(file, model)
    assert "My memory is not kept" in text_of(bursts(model)[1])
    assert "Thought number" not in text_of(bursts(model)[2])
    assert sorted(git("ls-files", "ada").split()) == [
        "ada/architecture.archml",
        "ada/manifest.json",
    ]


@pytest.mark.slow
async def test_the_vault_is_committed_at_wake_now_and_then_and_at_sleep():
    Path("memory").mkdir()
    Path("memory/private.txt").write_text("Not the mind's.")
    async with awake(mind(), thinking(), pace=0.02) as watch:
        await watch.seen("stream/boundary", 25)
        while "bursts awake" not in git("log", "--format=%s"):
            await asyncio.sleep(0.05)
    subjects = git("log", "--reverse", "--format=%s").splitlines()
    assert (
        subjects[-1] == "ada: sleep"
        and "ada: 25 bursts awake" in subjects[subjects.index("ada: wake") :]
    )
    assert git("status", "--short") == "?? private.txt\n"
    assert '"endedCleanly":true' in git("show", "HEAD:ada/memory.md")


async def test_without_git_a_mind_goes_on_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    await lived(mind(), thinking())
    assert caplog.text.count("the vault is not committed") == 1
    assert "Thought number 1" in journal()


async def test_a_lost_home_is_written_again_from_the_log():
    file = mind('<m-act every="1"><m-note/></m-act><m-kb every="1"/>')
    entries = [{"op": "append", "path": "../../Escape Route", "content": "Kept."}]
    model = thinking(
        wordy,
        reaching_for=impulse("keep"),
        the_hands=ToolCall("note", {"text": "A note.", "title": "One"}),
        library=json.dumps({"entries": entries * 2}),
    )
    await lived(file, model)
    before = journal()
    shutil.rmtree("memory")
    Path("ampere.db-projections").unlink()
    await lived(mind(), thinking())
    assert journal().startswith(before)
    assert Path("memory/ada/knowledge/escape-route.md").read_text() == "Kept.\n\nKept."
    assert re.fullmatch(
        r"## \S+Z — One\nA note.\n", Path("memory/ada/notes/notebook.md").read_text()
    )


async def test_a_vault_of_the_originals_is_imported_once():
    old_home()
    file, model = (
        mind('<m-act every="1"><m-recall/></m-act>'),
        reaching("recall", about="nesting herons"),
    )
    watch = await lived(file, model)
    frame = text_of(bursts(model)[0])
    assert re.search(
        r"nine herons.*by a weir.*counted herons.*nine, and\n## Tail of a heron", frame, re.S
    )
    assert re.search(r"waking, about \d{4} days.* I crashed", frame)
    assert "Herons nest in trees." in watch.events("act/acted")[0]["experience"]
    assert git("show", "HEAD~2:ada/memory.md") == OLD_MEMORY
    await lived(mind('<m-act every="1"><m-note/></m-act>'), reaching("note", text="New."))
    assert journal().startswith("An old day.\n") and journal().count("crashed") == 1
    notebook = Path("memory/ada/notes/notebook.md").read_text()
    assert notebook.startswith(OLD_FILES["notes/notebook.md"]) and notebook.endswith("Z\nNew.\n")
    assert json.loads(Path("memory/ada/manifest.json").read_text())["born"] == "2019"


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (OLD_MEMORY.replace('Version":1', 'Version":2'), "is in format 2"),
        (OLD_MEMORY.replace("## Recent", ""), "must have the headings"),
        (OLD_MEMORY.replace("false}", "false"), "meta comment is broken"),
    ],
    ids=["newer", "no heading", "broken"],
)
async def test_a_vault_that_cannot_be_read_is_refused_and_left_alone(memory, message):
    old_home(**{"memory.md": memory})
    before = files_in("memory/ada")
    with pytest.raises(UsageError, match=message):
        await lived(mind(), thinking())
    assert files_in("memory/ada") == before


async def test_a_home_that_lived_on_under_another_log_is_taken_up_again():
    for db, word in (("a.db", "alder"), ("b.db", "birch"), ("a.db", "cedar")):
        model = thinking(lambda _, word=word: f" {word}.")
        await lived(mind(), model, db=db)
    assert re.search("alder.*birch", text_of(bursts(model)[0]), re.S)
    assert re.findall("alder|birch|cedar", journal()) == [
        *["alder"] * 2,
        *["birch"] * 2,
        *["cedar"] * 2,
    ]


async def test_a_dry_run_cannot_touch_a_resident():
    old_home()
    before = files_in("memory/ada")
    file = mind(
        """<m-memory persist="memory/ada" journal="memory/ada/journal"/>
           <m-kb every="1" dir="memory/ada/knowledge"/>
           <m-act every="1" threshold="0"><m-write-file root="../ada"/></m-act>"""
    )
    grants = ["file_read:memory", "file_write:memory"]
    watch = await lived(file, dry_run=True, max_bursts=3, grants=grants)
    assert watch.events("act/acted")[0]["ok"] and watch.events("scribe/filed")
    assert files_in("memory/ada") == before and "weir" not in journal("dry-ada")
    with pytest.raises(UsageError, match="only a dry run's name"):
        Meditator(file, model=thinking(), name="dry-ada")
    Path("memory/dry-bo").symlink_to("ada")
    with pytest.raises(UsageError, match="no dry run may touch"):
        await lived(file, dry_run=True, name="bo")


async def test_a_mind_is_awake_once_whatever_the_log_or_the_vault():
    async with awake(mind(), thinking(), pace=60):
        with pytest.raises(UsageError, match="awake already"):
            await lived(mind(), thinking(), db="other.db")
        with pytest.raises(UsageError, match="awake already"):
            await lived(mind(), thinking(), vault="other")


@pytest.mark.slow
async def test_a_retired_mind_is_archived_and_does_not_wake(tmp_path):
    await lived(mind(), thinking())
    before = journal()
    assert ampere("meditator", "retire", "ada", "--reason", "Done.", cwd=tmp_path).returncode == 0
    (grave,) = Path("memory/.graveyard").iterdir()
    assert journal(f".graveyard/{grave.name}") == before and git("status", "--short") == ""
    assert json.loads((grave / "manifest.json").read_text())["reason"] == "Done."
    for options in ({}, {"db": "other.db"}, {"vault": "elsewhere"}):
        with pytest.raises(UsageError, match="ada is retired"):
            await lived(mind(), thinking(), **options)


@pytest.mark.slow
async def test_any_memory_leads_back_to_its_thoughts(tmp_path):
    def retell(request):
        return "Heard of " + re.search(r"Sentence (\d+-\d)", text_of(request))[1] + "."

    model = thinking(
        wordy,
        Retell=retell,
        reaching_for=impulse("keep"),
        the_hands=ToolCall("note", {"text": "Herons!"}),
    )
    file = mind(SMALL + '<m-act every="5" window="400" cooldown="1h"><m-note/></m-act>')
    async with awake(file, model, max_bursts=6) as watch:
        await watch.meditator.wait()
        summary, note = [await watch.meditator.why(words) for words in ("heard of 1-0", "Herons")]
        trace = await watch.meditator.runtime.trace(summary.sources[0].run)
    assert (summary.kind, summary.sources[0].burst) == ("recent", 1)
    assert trace.model_calls[0].text == wordy(1)
    assert (note.kind, [source.burst for source in note.sources]) == ("note", [4, 5])
    assert wordy(5).strip() in ampere("meditator", "why", "ada", "Herons", cwd=tmp_path).stdout
    assert "did you mean ada?" in ampere("meditator", "why", "adda", "x", cwd=tmp_path).stderr


@pytest.mark.slow
async def test_a_fork_has_what_its_parent_had_at_that_burst_and_no_more(tmp_path):
    file = mind(SMALL + '<m-act every="2" cooldown="0" intentCooldown="0"><m-note/></m-act>')
    for note in ("Early.", "Late."):
        await lived(file, model := reaching("note", text=note), max_bursts=2)
    before = files_in("memory/ada")
    assert ampere("meditator", "fork", "ada", "Bo", "--at", "4", cwd=tmp_path).returncode == 0
    forked = thinking()
    async with awake(mind(SMALL), forked, name="bo", max_bursts=1) as watch:
        await watch.meditator.wait()
        assert (await watch.meditator.why("Early.")).sources[-1].mind == "ada"
        for at, name, message in ((99, "cy", "no finished burst 99"), (1, "ada", "already")):
            with pytest.raises(UsageError, match=message):
                await watch.meditator.fork(name, at)
    tail, _, told = bursts(forked)[0].messages[-1].text.partition("\n\n> ⟂ I am waking")
    assert bursts(model)[1].messages[-1].text.startswith(tail[:250]) and "fork of ada" in told
    notebook = Path("memory/bo/notes/notebook.md").read_text()
    assert "Early." in notebook and "Late." not in notebook
    assert watch.events("stream/boundary")[0]["burstIndex"] == 5
    assert files_in("memory/ada") == before


@pytest.mark.slow
async def test_after_kill_9_a_mind_wakes_with_every_committed_word(tmp_path):
    for lines in (3, 9, 20):
        with start("meditator", "-a", mind(), "--dry-run", "--pace", "0", cwd=tmp_path) as process:
            for _ in range(lines + 3):
                assert process.stdout.readline()
            process.kill()
    committed = await thoughts_on_the_log()
    watch = await lived(mind(), dry_run=True)
    frame = next(f for f in watch.events("mind/frame") if "I crashed" in f["prefix"])
    thoughts = await thoughts_on_the_log()
    assert len(committed) > 8 and thoughts[: len(committed)] == committed
    assert thoughts[-3][-200:] in frame["frame"]
    assert re.search(".*".join(map(re.escape, thoughts)), text := journal("dry-ada"), re.S)
    assert all(text.count(thought) == thoughts.count(thought) for thought in thoughts)


async def test_a_burst_and_a_message_that_a_crash_caught_are_not_lost():
    async def hang(_):
        await asyncio.Event().wait()

    async with awake(mind(), model := thinking(hang)) as watch:
        await watch.meditator.say("Remember me.")
        while not any("Remember me." in text_of(request) for request in model.requests):
            await asyncio.sleep(0.01)
        watch.meditator.stop()
    await lived(mind(), model := thinking())
    assert re.search(r"Remember me.*number 1 is here.*I crashed", text_of(bursts(model)[1]), re.S)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["/sleep", signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_console_takes_lines_and_one_signal_or_a_command_announces_sleep(how, tmp_path):
    arguments = ["meditator", "-a", mind(), "--dry-run", "--stdin"]
    with start(*arguments, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        print("Hello \x1b[31m[bold]", file=process.stdin, flush=True)
        heard = next(line for line in process.stdout if "⟂" in line)
        if how == "/sleep":
            print(how, file=process.stdin, flush=True)
        else:
            process.send_signal(how)
        assert "I am going to sleep now" in process.stdout.read()
        assert process.wait(60) == 0
    assert heard == '> ⟂ Someone says: "Hello \\x1b[31m[bold]"\n'
    assert git("log", "-1", "--format=%s") == "dry-ada: sleep\n"


@pytest.mark.slow
def test_a_second_ctrl_c_stops_at_once(tmp_path, provider):
    provider.replies += [Pieces(["Thinking.\n"]), Pieces(["Closing.\n"])]
    with start("meditator", "-a", mind(), "--model", "openai/gpt-6-luna", cwd=tmp_path) as process:
        for word in ("Thinking.", "Closing."):
            next(line for line in process.stdout if word in line)
            time.sleep(0.3)  # or the second would be taken for an echo of the first
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


@pytest.mark.parametrize("names", [("town/ada", "town"), ("town", "town/ada")])
async def test_no_home_lies_inside_another(names):
    await lived(mind(), thinking(), name=names[0])
    with pytest.raises(UsageError, match="one would be inside the other"):
        await lived(mind(), thinking(), name=names[1])


@pytest.mark.slow
async def test_all_that_is_filed_reaches_the_vault():
    numbers = itertools.count()

    def file_one(_):
        entry = {"op": "write", "path": f"{next(numbers)}.md", "content": "Kept."}
        return json.dumps({"entries": [entry]})

    watch = await lived(mind('<m-kb every="1"/>'), thinking(wordy, library=file_one), 60)
    filed = {name for event in watch.events("scribe/filed") for name in event["files"]}
    assert len(filed) > 10 and filed == {f.name for f in Path("memory/ada/knowledge").iterdir()}


@pytest.mark.slow
async def test_a_reworded_summary_still_leads_back_to_where_it_began():
    retellings = iter(["A bird was seen.", "A bird was seen.", "The heron stood still."])
    model = thinking(
        lambda n: " A heron stood." * (n == 1) + wordy(n),
        Retell=lambda _: next(retellings, "More."),
    )
    async with awake(mind(SMALL), model, pace=0.05) as watch:
        await watch.seen("memory/compressed", 4)
        found = await watch.meditator.why("heron stood still")
    assert found.bursts[-1] > 1 and "A heron stood." in found.sources[0].text


async def test_a_bid_that_a_crash_left_undecided_is_perceived_once():
    await lived(mind(), thinking())
    async with Runtime() as runtime:
        await runtime.publish(Offered(mind="ada", part="gone", bid=Bid("A late result.", 0.9)))
    for _ in range(2):
        await lived(mind(), thinking())
    assert journal().count("A late result.") == 1


@pytest.mark.slow
async def test_a_fork_of_a_dry_mind_is_dry_and_needs_no_burst_to_have_ended():
    async with awake(mind(), thinking(), max_bursts=1) as watch:
        await watch.meditator.wait()
        assert await watch.meditator.fork("dry-bo") == "dry-bo"
    async with awake(mind(), dry_run=True, name="bo", pace=0.01) as watch:
        await watch.seen("mind/frame", 2)
        assert [await watch.meditator.fork(*to) for to in (("cy", 1), ("di",))] == [
            "dry-cy",
            "dry-di",
        ]
