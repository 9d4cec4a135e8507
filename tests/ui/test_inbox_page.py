"""What a person reads before deciding, and afterwards."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from ampere import Agent, Event, Runtime, tool
from ampere.surfaces import (
    Choice,
    Confirmation,
    DateTimeField,
    Form,
    NumberField,
    Option,
    TextField,
)
from ampere.testing import ScriptedModel, ToolCall
from tests.support.browser import button, faults_of_access, served, tab
from tests.support.shop import Said, planning

pytestmark = pytest.mark.slow

BODY = "Dear Ada,\n\n" + "This is one line of a long letter.\n" * 120 + "Yours."
SEND = ToolCall("send", {"to": "ada@example.com", "body": BODY, "bcc": ["eve@example.com"]})


class Mailer(Agent[Said, str]):
    @tool(approval=True)
    def send(self, to: str, body: str, bcc: list[str]) -> str:
        """Send a letter."""
        return "sent"


def asking(surface, **options):
    async def ask(ctx):
        return (await ctx.ask_person(surface, **options)).value

    return planning(ask)


async def test_an_approval_shows_each_argument_whole_and_the_short_ones_beside_yes(page):
    async with served(Mailer(), model=ScriptedModel([SEND, "ok"])) as (runtime, url):
        await runtime.run(Said(text="write to Ada"))
        await page.goto(f"{url}#/inbox")
        card = page.get_by_role("article")
        await expect(card).to_contain_text(re.compile(r"since \d\d:\d\d.*Said: write to Ada"))
        await expect(card).to_contain_text("Send a letter.")
        await expect(card.locator("dt")).to_have_text(["body", "to", "bcc"])
        assert await card.locator("dd").first.inner_text() == BODY
        await page.get_by_label("Your name").focus()
        await page.keyboard.press("Tab")
        await expect(button(page, "Yes")).to_be_focused()
        await expect(card.locator("dd").last).to_be_in_viewport(ratio=1)
        await expect(button(page, "Yes")).to_have_css("outline-offset", "2px")
        assert await faults_of_access(page) == []


async def test_a_long_text_inside_an_argument_hides_neither_a_list_nor_the_verdict(page):
    class Letter(BaseModel):
        bcc: list[str]
        body: str

    class Office(Agent[Said, str]):
        @tool(approval=True)
        def send(self, letter: Letter) -> str:
            return "sent"

    letter = {"bcc": [f"eve{n}@example.com" for n in range(4)], "body": BODY}
    model = ScriptedModel([ToolCall("send", {"letter": letter}), "ok"])
    async with served(Office(), model=model) as (runtime, url):
        run = await runtime.run(Said(text="write"))
        await page.goto(f"{url}#/inbox")
        await expect(page.locator("dt")).to_have_text(["letter.body", "letter.bcc"])
        assert await page.locator("dd").first.inner_text() == BODY
        await page.get_by_label("Your name").fill("ada")
        await button(page, "No").click()
        await expect(page.locator("dd").last).to_be_in_viewport(ratio=1)
        await runtime.wait(run.id, until_ended=True)
        await page.goto(f"{url}#/runs/{run.id}?call=execute.1.approval")
        await expect(page.locator(".detail").get_by_text("ada", exact=True)).to_be_in_viewport()


async def test_a_reason_is_kept_though_another_answer_has_changed_the_name(page):
    async with served(Mailer(), model=ScriptedModel([SEND, "ok"])) as (runtime, url):
        for text in "one", "two":
            await runtime.run(Said(text=text))
        await page.goto(f"{url}#/inbox")
        first, last = page.get_by_role("article").first, page.get_by_role("article").last
        await expect(page.get_by_role("article")).to_have_count(2)
        await last.get_by_label("Reason").fill("wrong address")
        await first.get_by_label("Your name").fill("ada")
        await button(first, "Yes").click()
        await expect(first.get_by_role("status")).to_contain_text("approved")
        await page.get_by_role("link", name="Board").click()
        await expect(page.get_by_text("The board is empty")).to_be_visible()
        await page.go_back()
        await expect(page.get_by_label("Your name")).to_have_value("ada")
        await expect(page.get_by_label("Reason")).to_have_value("wrong address")


@pytest.mark.parametrize("place", ["inbox", "runs/{}"])
async def test_a_question_closes_at_its_deadline_though_no_process_says_so(page, db, place):
    times = [datetime.now(UTC) - timedelta(hours=2)]
    agent = asking(Confirmation("Now?"), timeout=3600)
    async with Runtime(db, agents=[agent], clock=lambda: times[-1]) as runtime:
        run = await runtime.run(Said(text=""))
    async with served(db=db, clock=lambda: times[-1]) as (_, url):
        await page.goto(f"{url}#/{place.format(run.id)}")
        await expect(button(page, "Yes")).to_be_enabled()
        times.append(datetime.now(UTC))
        await expect(page.get_by_label("Now?").get_by_role("status")).to_have_text("Timed out")
        await expect(button(page, "Yes")).to_be_disabled()


async def test_a_closed_question_says_how_and_by_whom_and_that_a_reason_was_not_sent(page):
    async with served(Mailer(), model=ScriptedModel([SEND, "ok"])) as (runtime, url):
        runs = [await runtime.run(Said(text=str(number))) for number in range(4)]
        await page.goto(f"{url}#/inbox")
        theirs, yes, no, cancelled = (page.get_by_role("article").nth(n) for n in range(4))
        await theirs.get_by_label("Reason").fill("wrong address")
        await runtime.answer(runs[0].questions[0].id, True, by="bob")
        await expect(theirs.get_by_role("status")).to_have_text(
            "Yes: approved elsewhere, by bobWhat you entered here was not sent."
        )
        await button(yes, "Yes").click()
        await no.get_by_label("Your name").fill("ada")
        await button(no, "No").click()
        await runtime.cancel(runs[3].id)
        await expect(yes.get_by_role("status")).to_have_text("Yes: approved by you")
        await expect(no.get_by_role("status")).to_have_text("No: refused by you, as ada")
        await expect(cancelled.get_by_role("status")).to_have_text("Its run was cancelled")
        await theirs.get_by_role("link").click()
        await expect(page.locator("header")).to_contain_text(runs[0].id)


async def test_a_timeout_and_a_choice_made_elsewhere_say_so(page):
    times, late = [datetime.now(UTC)], asking(Confirmation("Now?"), timeout=3600)
    choosing = type("Chooser", (type(asking(Choice("Which?", ["tea", "milk"]))),), {})()
    async with served(late, choosing, clock=lambda: times[-1]) as (runtime, url):
        await page.goto(f"{url}#/inbox")
        await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        run = await runtime.run(Said(text=""), "Chooser")
        await expect(page.get_by_role("article")).to_have_count(2)
        await runtime.answer(run.questions[0].id, "milk")
        await expect(page.get_by_role("status")).to_contain_text(["Answered elsewhere: milk"])
        times.append(times[0] + timedelta(hours=2))
        await runtime.idle()
        await expect(page.get_by_label("Now?").get_by_role("status")).to_have_text("Timed out")


async def test_a_form_states_its_limits_marks_each_fault_and_keeps_the_persons_zone():
    fields = [
        TextField("cust_ref", "Reference", pattern=r"[A-Z]{2}\d+", hint="like AB12"),
        TextField("who", "Name"),
        NumberField("n", "Guests", min=1, max=8, integer=True),
        DateTimeField("at", "Arrival", earliest=datetime(2030, 1, 1, tzinfo=UTC)),
    ]
    agent = asking(Form("Book", fields))
    async with served(agent) as (runtime, url), tab("America/Los_Angeles") as page:
        run = await runtime.run(Said(text=""))
        await page.goto(f"{url}#/inbox")
        card = page.get_by_role("article")
        await expect(card).to_contain_text("A whole number, at least 1 and at most 8")

        async def enter(*values):
            for field, value in zip(fields, values, strict=True):
                await card.get_by_label(field.label).fill(value)

        await enter("12", "   ", "9", "2029-01-01T10:00")
        await button(page, "Answer").click()
        await expect(card.locator("small.error")).to_have_text(
            [
                "It must be like AB12.",
                "This is required.",
                "It must be a whole number, at least 1 and at most 8.",
                "It must be a date and time, no earlier than Dec 31, 2029, 16:00.",
            ]
        )
        await expect(card.get_by_label("Reference")).to_be_focused()
        await expect(card).not_to_contain_text(re.compile(r"cust_ref|A-Z"))
        assert await faults_of_access(page) == []

        await enter("AB12", "Ada", "2", "2030-03-01T18:00")
        await card.get_by_role("link").click()
        await expect(page.locator("header")).to_contain_text(run.id)
        await page.go_back()
        await expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        await expect(card.get_by_label("Name")).to_have_value("Ada")
        await button(page, "Answer").click()
        run = await runtime.wait(run.id, until_ended=True)
    assert "'at': '2030-03-01T18:00:00-08:00'" in run.output


async def test_a_replacement_that_the_run_refuses_is_still_there_to_mend(page):
    class Guess(Event):
        confidence: float

    class Unsure(Agent[Said, Guess]):
        escalate_below = 0.5

    async with served(Unsure(), model=ScriptedModel([Guess(confidence=0.1)])) as (runtime, url):
        await runtime.run(Said(text=""))
        await page.goto(f"{url}#/inbox")
        await page.get_by_label("Text for").fill('{"confidence":\n"high"}')
        await button(page, "Publish this instead").click()
        again = page.get_by_role("article").filter(has_text="The replacement is not valid")
        await expect(again.get_by_label("Text for")).to_have_value('{"confidence":\n"high"}')


async def test_every_question_can_be_reached(page):
    async with served(asking(Confirmation("Go?"))) as (runtime, url):
        for number in range(53):
            await runtime.publish(Said(text=f"number {number}"))
        await runtime.idle()
        await page.goto(f"{url}#/inbox")
        await button(page, "Show 3 more of 53").click()
        await expect(page.get_by_role("article")).to_have_count(53)


async def test_an_approval_that_was_changed_elsewhere_shows_what_ran(page):
    async with served(Mailer(), model=ScriptedModel([SEND, "Sent."])) as (runtime, url):
        (question,) = (await runtime.run(Said(text="Write"))).questions
        await page.goto(f"{url}#/inbox")
        await expect(button(page, "Yes")).to_be_visible()
        await runtime.answer(question.id, True, by="bob", arguments={"to": "cy@example.com"})
        await expect(page.locator(".verdict")).to_contain_text("changedtocy@example.com")


async def test_the_text_of_one_answer_is_not_sent_with_another_option(page):
    choice = Choice("Next?", [Option("note", needs_text=True), "go"])

    async def twice(ctx):
        return [(it.value, it.text) for it in [await ctx.ask_person(choice) for _ in range(2)]]

    async with served(planning(twice)) as (runtime, url):
        run = await runtime.run(Said(text="Begin"))
        await page.goto(f"{url}#/inbox")
        card = page.locator("fieldset:enabled").filter(has=button(page, "Answer"))
        await card.get_by_role("radio", name="note").check()
        await card.get_by_role("textbox").fill("delete A")
        await button(card, "Answer").click()
        await expect(page.get_by_role("article")).to_have_count(2)
        await card.get_by_role("radio", name="go").check()
        await button(card, "Answer").click()
        ended = await runtime.wait(run.id, until_ended=True)
    assert ended.output == str([("note", "delete A"), ("go", "")])
