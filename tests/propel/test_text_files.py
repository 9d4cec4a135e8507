"""CSV and other text files as attachments."""

import pytest

from ampere import Agent, Attachment, Event, Runtime, UsageError, tool
from ampere.testing import ScriptedModel, ToolCall

ROWS = "item,price\ncafé,4\n"


class Sent(Event):
    file: Attachment


class Analyst(Agent[Sent, str]):
    def key(self, trigger):
        return "ada"

    @tool(read_only=True)
    def rates(self) -> Attachment:
        return Attachment(b'{"vat": 25}', "application/json", "rates.json")


@pytest.mark.parametrize(
    "name", ["a.csv", "a.TSV", "a.md", "a.json", "a.yaml", "a.log", "a.ts", "a.rb", "a"]
)
@pytest.mark.parametrize("data", [ROWS.encode(), ROWS.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_text_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert Attachment.from_path(tmp_path / name).text == ROWS


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", ROWS.encode("cp1252"), "a.csv is not UTF-8 text"),
        ("a.csv", ROWS.encode("utf-16"), "a.csv is not UTF-8 text"),
        ("a.txt", "plain".encode("utf-16-le"), "a.txt is not UTF-8 text"),
        ("a.zip", b"PK\3\4\0", "a.zip is not UTF-8 text, an image or a PDF"),
    ],
)
def test_a_file_that_is_no_text_is_refused_by_name(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        Attachment.from_path(tmp_path / name)


async def test_a_model_reads_it_as_text_in_every_turn():
    model = ScriptedModel([ToolCall("rates"), "Five."])
    async with Runtime(":memory:", agents=[Analyst()], model=model) as runtime:
        for _ in range(2):
            run = await runtime.run(Sent(file=Attachment(ROWS.encode(), "text/csv", "menu.csv")))
        assert (await runtime.replay(run.id)).whole
        _, recorded = (await runtime.trace(run.id)).prompt("execute.2")
    asked, _, result, *_ = sent = model.requests[-1].messages
    assert asked.text.endswith(f'<file name="menu.csv">\n{ROWS}\n</file>')
    assert '{"vat": 25}' in result.text and not any(message.attachments for message in sent)
    assert recorded == sent and sent[:3] == model.requests[1].messages
