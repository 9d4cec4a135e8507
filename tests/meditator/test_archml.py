import json
from pathlib import Path

import pytest
from websockets.asyncio.client import connect

from ampere import AmpereError, UsageError
from ampere.testing import ToolCall
from ampere_meditator import Meditator
from tests.meditator.helpers import (
    awake,
    bursts,
    impulse,
    journal,
    lived,
    mind,
    thinking,
    wordy,
    written,
)
from tests.support.shop import ROOT, ampere, until

SAMPLES = sorted((ROOT.parent / "shared/samples/archml").glob("*.archml"))
EXAMPLES = sorted(ROOT.glob("examples/ampere_meditator/minds/*.archml"))

COMPONENTS = '''
from ampere_meditator import Bid, Duration, Hand, Observer, Sense

class Tide(Sense):
    tag = "m-tide"
    harbour: str = "Dover"
    slack_water: Duration = 0

    async def sense(self, ctx):
        return f"The tide turns at {self.harbour} in {self.slack_water:g} s."

class Counter(Observer):
    tag = "my-counter"

    async def observe(self, ctx, thought):
        return Bid(f"I asked, and heard: {await self.ask(ctx, 'Count')}", 0.9)

class Dice(Hand):
    tag = "m-dice"

    def use(self, sides: int) -> str:
        """Throw a die."""
        return f"The die shows {sides}."
'''


async def tree_of(file, member=None):
    async with awake(file, thinking(), pace=60) as watch:
        addresses = watch.meditator.addresses
        async with connect(addresses[member or next(iter(addresses))], proxy=None) as client:
            await client.recv()
            return json.loads(await client.recv())["data"]["tree"]


@pytest.mark.slow
@pytest.mark.parametrize("file", [*EXAMPLES, *SAMPLES], ids=lambda file: file.stem)
async def test_every_example_and_sample_runs_dry(file, caplog):
    watch = await lived(file, dry_run=True, max_bursts=16)
    members = watch.meditator.members
    for name in members:
        ends = watch.events("stream/boundary", name) or watch.events("agent/answer", name)
        assert {end["reason"] for end in ends} in ({"completed"}, {"no-tools"}, {"finish-tool"})
    assert [line for line in caplog.messages if "failed" in line or "ignored" in line] == []
    assert all(path.name.startswith((".", "dry-")) for path in Path("memory").iterdir())


async def test_markup_is_read_as_leniently_as_html():
    model = thinking()
    file = written(
        "\ufeff<!DOCTYPE html><!-- <m-nothing> -->\r\n"
        "<M-MIND NAME=ada Interlocutor='Bo'>\r\n"
        "  I know {{interlocutor}}, that 1 < 2 &amp; 3 > 2, and <b>bold</b> <title> talk.\r\n"
        "  <m-stream BURSTtokens=77 />\r\n"
        "  <m-origin><m-prompt>Begin here.</m-prompt></m-origin>\r\n"
        "  Still me.\r\n"
        "</m-mind>"
    )
    await lived(file, model)
    first = bursts(model)[0]
    assert "I know Bo, that 1 < 2 & 3 > 2, and <b>bold</b> <title> talk." in first.instructions
    assert first.instructions.endswith("Still me.")
    assert first.settings["max_tokens"] == 77
    assert first.messages[-1].text.startswith("> ⟂ Begin here.")


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ("<m-straem></m-straem>", "<m-straem>: there is no such element; did you mean m-stream?"),
        ("<mspeech></mspeech>", "did you mean m-speech?"),
        ('<m-timeout name="t" timeout="soon"/>', '"t">: timeout="soon" will not do; write a dur'),
        ('<m-speech threshold="0,6"/>', 'threshold="0,6" will not do; write a number such as 0.5'),
        ('<m-speech threshold="60"/>', "it should be less than or equal to 1"),
        ('<m-stream burstTokens="many"/>', 'burstTokens="many" will not do; write a whole number'),
        ('<m-stream temperature="nan"/>', "finite number"),
        ('<m-timeout urgent="maybe"/>', "write true or false"),
        ('<m-timeout reset="/straem/chunk"/>', "nothing is named straem; did you mean stream?"),
        ('<m-timeout reset="/stream/chunks"/>', "did you mean chunk?"),
        ('<m-ear from="..m-society/a/@spoken"/>', "it is in no m-society"),
        ("<m-ear/>", "it needs the attribute from"),
        ('<m-feed url="file:///etc/passwd"/>', "starts with https://"),
        ("<m-reason/>", "it belongs in an m-agent"),
        ("<m-act><m-note/><m-note/></m-act>", "another hand is named note"),
        ("if a<b then <m-stream></m-stream>", "runs into the next element"),
        ('<m-import src="gone.archml"/>', "src names no file"),
        ('<m-import src="mind.archml"/>', "imported in a cycle"),
        ('<m-region extends="x"/><m-archetype name="x" extends="x"/>', "in a cycle"),
        ('<m-region extends="bse"/><m-archetype name="base"/>', "did you mean base?"),
        ('<m-archetype name="x"/><m-act extends="x"><m-kb name="a"/><m-kb name="a"/>', "name too"),
        ('<m-facts pinnedBudget="5"/><m-fact key="k" pin>Too long.</m-fact>', "pinnedBudget"),
        ("<m-region>" * 60, "50 deep"),
    ],
)  # fmt: skip
def test_a_fault_names_the_file_the_element_and_a_way_out(inside, message):
    with pytest.raises(AmpereError) as raised:
        Meditator(mind(f"\n{inside}"), dry_run=True)
    assert str(raised.value).startswith("mind.archml, line 2")
    assert message in str(raised.value)
    assert not Path("memory").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no <m-mind>"),
        ("<m-mind>é</m-mind>".encode("utf-16"), "save it as UTF-8"),
        ("<m-mind>é</m-mind>".encode("cp1252"), "save it as UTF-8"),
        (b"<m-mind></m-mind><m-mind></m-mind>", "the file's one m-mind"),
        (b'<m-mind name="../.."></m-mind>', "needs a name"),
        (b" " * 1_000_001, "over the limit"),
    ],
    ids=range(6),
)
def test_a_file_that_declares_no_one_mind_is_refused(content, message):
    Path("odd.archml").write_bytes(content)
    with pytest.raises(AmpereError, match=message):
        Meditator("odd.archml", dry_run=True)


def test_archetypes_that_double_at_each_step_are_refused():
    steps = [f'<m-archetype name="a{n + 1}" extends="a{n} a{n}"/>' for n in range(40)]
    markup = '<m-archetype name="a0"><m-timeout/></m-archetype><m-mind extends="a40"></m-mind>'
    with pytest.raises(AmpereError, match="too many elements"):
        Meditator(written("".join(steps) + markup), dry_run=True)


def test_an_unknown_attribute_is_only_warned_of(caplog):
    Meditator(mind('<m-stream burstToken="9"></m-stream>'), dry_run=True)
    assert "the attribute bursttoken is ignored; did you mean burstTokens?" in caplog.text


@pytest.mark.slow
async def test_templates_merge_by_name():
    Path("lib").mkdir()
    written(
        """<m-archetype name="base" pace="9s" tailLength="100">Base.
             <m-stream name="stream" burstTokens="10" temperature="0.1"/>
             <m-timeout prompt="Unnamed."/><m-kb name="scribe"/><m-associate name="muse" every="7"/>
             <m-act name="hands" every="3"><m-note name="note"/></m-act><m-ws name="ws"/>
           </m-archetype>""",
        "lib/base.archml",
    )
    file = written(
        """<m-import src="lib/base.archml"/>
           <m-archetype name="quick" pace="2s"/>
           <m-society name="town" archetype="base">
             <m-mind name="plain"/>
             <m-mind name="hermit" extends="none">Alone.<m-ws/></m-mind>
             <m-mind name="own" extends="base quick" drop="scribe">Own.
               <m-stream name="stream" burstTokens="20"/><m-timeout prompt="More."/>
               <m-loop-guard name="muse"/>
               <m-act name="hands" fresh><m-recall name="recall"/></m-act>
             </m-mind>
           </m-society>"""
    )
    assert (await tree_of(file, "plain"))["text"] == "Base."
    assert "pace" not in (await tree_of(file, "hermit"))["attrs"]
    own = await tree_of(file, "own")
    named = {child["name"]: child for child in own["children"]}
    assert (own["text"], own["attrs"]["pace"], own["attrs"]["taillength"]) == ("Own.", "2s", "100")
    assert named["stream"]["attrs"] == {"name": "stream", "bursttokens": "20", "temperature": "0.1"}
    assert (named["muse"]["tag"], named["muse"]["attrs"]["every"]) == ("m-loop-guard", "7")
    assert [hand["name"] for hand in named["hands"]["children"]] == ["recall"]
    assert "every" not in named["hands"]["attrs"] and "scribe" not in named
    timers = [c["attrs"]["prompt"] for c in own["children"] if c["tag"] == "m-timeout"]
    assert timers == ["Unnamed.", "More."]
    assert await tree_of("memory/town/own/architecture.archml", "own") == own


async def test_users_add_components_from_a_folder():
    Path("mine").mkdir()
    Path("mine/parts.py").write_text(COMPONENTS)
    file = mind(
        """<m-interrupts rateLimit="0" threshold="0" keep="9"/>
           <m-tide harbour="Leith" slackWater="2m" timeout="0"/><my-counter/>
           <m-act every="1"><m-dice felt="You can throw dice."/></m-act>"""
    )
    replies = {"reaching_for": impulse("a throw"), "the_hands": ToolCall("dice", {"sides": 6})}
    model = thinking(wordy, Count="seven", **replies)
    wanted = ["The tide turns at Leith in 120 s.", "I asked, and heard: seven", "The die shows 6."]
    async with awake(file, model, components=["mine"], pace=0.05) as watch:
        await until(lambda: all(f"> ⟂ {text}" in watch.text() for text in wanted))
    assert "You can throw dice." in bursts(model)[0].instructions
    assert "> ⌁ dice: a throw" in journal()


def test_a_broken_component_is_named_with_its_line():
    Path("parts.py").write_text("import math\nmath.nothing\n")
    with pytest.raises(UsageError, match=r"parts\.py, line 2: AttributeError"):
        Meditator(mind(), dry_run=True, components=["parts.py"])


@pytest.mark.slow
def test_the_command_takes_the_originals_flags_and_variables(tmp_path):
    env = {
        "MEDITATOR_DRY_RUN": "1",
        "MEDITATOR_ORIGIN": "From the variable.",
        "MEDITATOR_MIND_NAME": "Bo",
    }
    flags = ["--max-bursts=1", "--force-transient", "--debug=mMind", "--debug-prompts", "out"]
    done = ampere("meditator", "-a", mind(), "-o", "From the flag.", *flags, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "> ⟂ From the flag." in done.stdout and "> ⟂ From the flag." in journal("dry-bo")
    broken = ampere("meditator", "-a", mind("<m-straem/>"), "--dry-run", cwd=tmp_path)
    assert (broken.returncode, broken.stderr.count("\n")) == (2, 1)
