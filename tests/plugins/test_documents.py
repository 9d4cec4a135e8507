"""Documents are searched through the gate, and answers cite them."""

import io
import os

import pypdf
import pytest
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from ampere import Agent, Runtime
from ampere.config import Config
from ampere.plugins import Documents, FileRead
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.provider import Status
from tests.support.shop import Said

LEAVE = """---
title: Leave
---
# Leave

## Holidays

Everyone has 25 days of holiday.

```sh
# not a heading
```

## Being `ill`

Tell your manager before nine.
"""
PAGE = """<html><head><meta charset="windows-1252"><title>Food</title><style>p {}</style></head>
<body><nav>Home</nav><h1>Café</h1><p>Lunch is at <a href="x">noon</a>.</p>
<script>lunch("never")</script></body></html>"""


def pdf(*pages, password=None):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(name) for key, name in names.items()})
    for text in pages:
        page, content = writer.add_blank_page(400, 100), StreamObject()
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        content.set_data(f"BT /F 12 Tf 10 50 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


@pytest.fixture
def handbook(tmp_path):
    folder = tmp_path / "handbook"
    (folder / "private").mkdir(parents=True)
    (folder / "leave.md").write_text(LEAVE)
    (folder / "food.html").write_bytes(PAGE.encode("cp1252"))
    (folder / "safety.PDF").write_bytes(pdf("Welcome.", "Extinguishers hang by the stairs."))
    (folder / "private/pay.txt").write_text("Salaries are paid on the 25th.")
    return folder


def searching(request):
    """It searches for the user's words, and cites the first passage."""
    last = request.messages[-1]
    if last.role == "user":
        return ToolCall("search_documents", {"query": last.text})
    first = last.text.partition('id":"')[2][:6]
    return f"See [{first}]."


def guide(folder, **options):
    class Guide(Agent[Said, str]):
        plugins = [Documents(folder, **options)]

        def key(self, trigger):
            return "ada"

    return Guide()


def opened(folder, reply=searching, db=":memory:", config=None, **options):
    agents, grants = [guide(folder, **options)], {"documents": [FileRead(folder)]}
    return Runtime(db, agents=agents, model=ScriptedModel(reply), grants=grants, config=config)


async def found(runtime, text):
    (call,) = (await runtime.trace((await runtime.run(Said(text=text))).id)).tool_calls
    return call.result


async def texts(runtime, text):
    return [passage["text"] for passage in (await found(runtime, text))["passages"]]


@pytest.mark.contract(slow_on_postgres=True)
async def test_an_answer_cites_a_passage_of_each_kind_of_file(handbook):
    expected = {
        "When I am ill?": ("leave.md", "Leave > Being ill", None, "Tell your manager before nine."),
        "lunch": ("food.html", "Food > Café", None, "Lunch is at noon."),
        "an extinguisher": ("safety.PDF", None, 2, "Extinguishers hang by the stairs."),
        "salary": ("private/pay.txt", None, None, "Salaries are paid on the 25th."),
    }
    async with opened(handbook) as runtime:
        for text, place in expected.items():
            run = await runtime.run(Said(text=text))
            (cited,) = run.citations
            assert (cited.file, cited.heading, cited.page, cited.text) == place
            assert (cited.run, cited.call, cited.inferred) == (run.id, "execute.1", None)
            assert (await runtime.trace(run.id)).citations == [cited]
            assert (await runtime.runs())[-1] == run
        assert await texts(runtime, "title home never") == []
        (passage,) = (await found(runtime, "heading"))["passages"]
    assert passage["heading"] == "Leave > Holidays"


async def test_a_passage_is_cited_from_an_earlier_turn_or_by_its_words_and_else_not(handbook):
    said = []

    def reply(request):
        return (
            ToolCall("search_documents", {"query": "holiday"})
            if said[1:] and said.pop()
            else said[0]
        )

    async def cited(answer, *, searches):
        said[:] = [answer, *[True] * searches]
        return (await runtime.run(Said(text="Well?"))).citations

    async with opened(handbook, reply) as runtime:
        (guessed,) = await cited("You have 25 days.", searches=True)
        assert await cited("I cannot say. [aaaaaa]", searches=True) == ()
        (again,) = await cited(f"As I said [{guessed.id}].", searches=False)
    assert (guessed.inferred, again.inferred, again.call) == (True, None, None)
    assert again.text == guessed.text and "25 days" in again.text


async def test_a_changed_file_is_read_again_and_a_run_keeps_what_it_saw(handbook, tmp_path):
    async with opened(handbook) as runtime:
        run = await runtime.run(Said(text="holiday"))
        before = (handbook / "leave.md").stat()
        (handbook / "leave.md").write_text(LEAVE.replace("25", "30"))
        os.utime(handbook / "leave.md", ns=(before.st_atime_ns, before.st_mtime_ns))
        (handbook / "new.txt").write_text("Bicycles go in the yard.")
        (handbook / "food.html").unlink()
        assert "30 days" in (await texts(runtime, "holiday"))[0]
        assert await texts(runtime, "bicycle lunch") == ["Bicycles go in the yard."]
        assert "25 days" in (await runtime.get(run.id)).citations[0].text
        await runtime.export(run.id, tmp_path / "run.jsonl")
    assert replay(tmp_path / "run.jsonl", guide(tmp_path / "gone")).output == run.output


async def test_the_gate_decides_file_by_file(handbook, tmp_path):
    async with opened(handbook) as runtime:
        await runtime.revoke("Guide", FileRead(handbook / "private"))
        assert await texts(runtime, "salary lunch") == ["Lunch is at noon."]
        await runtime.revoke("documents", FileRead(handbook))
        for _ in range(2):
            trace = await runtime.trace((await runtime.run(Said(text="lunch"))).id)
            assert [call.status for call in trace.tool_calls] == ["denied"]
            await runtime.grant("Guide", FileRead(tmp_path / "other"))


async def test_a_file_that_cannot_be_read_is_named_once_and_skipped(handbook, tmp_path, caplog):
    (tmp_path / "outside.txt").write_text("lunch money")
    (handbook / "link.txt").symlink_to(tmp_path / "outside.txt")
    (handbook / "shared").symlink_to(tmp_path)
    os.mkfifo(handbook / "pipe.txt")
    files = {
        "big.txt": (b"lunch " * 1000, "it takes 6,000 bytes, and Documents.max_bytes is 5,000"),
        "broken.pdf": (pdf("lunch")[:200], "it cannot be read"),
        "latin.md": ("lunch, café".encode("cp1252"), "it is not UTF-8 text"),
        "link.txt": (None, "it leads outside the folder"),
        "locked.pdf": (pdf("lunch", password="secret"), "it is encrypted"),
        "menu.docx": (b"PK", "save it as PDF"),
        "pipe.txt": (None, "it is not a plain file"),
        "scan.pdf": (pdf(""), "it has no text"),
        "wide.txt": ("lunch".encode("utf-16-le"), "it is not UTF-8 text"),
        "shared": (None, "it leads outside the folder"),
    }
    for name, (data, _) in {
        **files,
        "logo.png": (b"lunch", ""),
        ".hidden.md": (b"lunch", ""),
    }.items():
        if data:
            (handbook / name).write_bytes(data)
    async with opened(handbook, max_bytes=5000) as runtime:
        assert await texts(runtime, "lunch") == ["Lunch is at noon."]
        skipped = (await found(runtime, "lunch"))["skipped"]
    for line, (name, (_, why)) in zip(skipped, files.items(), strict=True):
        assert line.startswith(f"{name}: {why}") and caplog.text.count(f"'{name}'") == 1


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
async def test_a_mark_and_other_line_ends_change_nothing(handbook, ending):
    async with opened(handbook) as runtime:
        clean = await found(runtime, "holiday ill")
        (handbook / "leave.md").write_bytes(LEAVE.replace("\n", ending).encode("utf-8-sig"))
        assert await found(runtime, "holiday ill") == clean


@pytest.mark.parametrize(
    ("name", "content", "query", "heading", "text"),
    [
        ("a.md", "## Closed on Friday\n## Other\nText", "friday", "Closed on Friday", "Closed on"),
        ("parental-leave.md", "# Overview\nSix months.", "parental", "Overview", "Six months."),
        ("a.md", "---\nNote: bring boots\n---\nText", "boots", None, "Note: bring boots"),
        ("a.md", "Annual\nleave\n===\nText", "annual", "Annual leave", "Text"),
        ("a.md", f"A cat ![](data:image/png;base64,{'Ab1/' * 500})", "cat", None, "A cat ![]()"),
        (
            "a.md",
            "|Town|Rate|\n|-|-|\n" + "|Oslo|1|\n" * 300 + "|Rome|2|",
            "rome",
            None,
            "|Town|Rate|",
        ),
        (
            "a.html",
            "<p>Some text" * 600 + "<h2>List&lt;T&gt;</h2><p># of 10<sup>6</sup>",
            "list",
            "List<T>",
            "# of 10<sup>6</sup>",
        ),
        ("a.txt", "Call IT on 4000.", "IT", None, "Call IT"),
        ("a.txt", "茶" * 100_000 + "壶", "壶", None, "茶"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_nothing_of_a_file_is_lost_or_misread(tmp_path, name, content, query, heading, text):
    (tmp_path / name).write_text(content)
    async with opened(tmp_path) as runtime:
        (passage,) = (await found(runtime, query))["passages"]
    assert (passage.get("heading"), passage["text"][: len(text)]) == (heading, text)


async def test_a_search_says_when_it_goes_by_words_alone(handbook, provider):
    provider.replies.append(Status(401))
    config = Config(embeddings="openai/text-embedding-3-small")
    agent = type("Guide", (type(guide(handbook)),), {"memory_mode": "off"})()
    model, grants = ScriptedModel(searching), {"Guide": [FileRead(handbook)]}
    async with Runtime(":memory:", agents=[agent], model=model, grants=grants, config=config) as it:
        result = await found(it, "lunch")
    assert result["passages"] and result["note"].startswith("searched by words alone: openai/")


async def test_a_missing_folder_is_named(tmp_path):
    async with opened(tmp_path / "none") as runtime:
        assert "there is no folder" in await found(runtime, "lunch")


@pytest.mark.contract(slow_on_postgres=True)
async def test_passages_are_found_by_meaning_and_each_is_embedded_once(handbook, db, provider):
    provider.replies += [
        lambda text: [float("noon" in text or "eat" in text), 0.01, float("25" in text)]
    ] * 9
    config = Config(embeddings="openai/text-embedding-3-small")
    for _ in range(2):
        async with Runtime(
            db,
            agents=[type("Guide", (type(guide(handbook)),), {"memory_mode": "off"})()],
            model=ScriptedModel(searching),
            grants={"Guide": [FileRead(handbook)]},
            config=config,
        ) as runtime:
            assert (await texts(runtime, "When do we eat?"))[0] == "Lunch is at noon."
    assert [len(request["input"]) for request in provider.requests] == [6, 1, 1]
