"""The six modes, on pages served from loopback."""

import socket
import subprocess
from contextlib import suppress

import pytest

from ampere import ModelError, UsageError
from ampere.testing import ScriptedModel
from tests.amplifier.helpers import (
    GOOD,
    LOOPBACK,
    PROSE,
    failures,
    gathered,
    journalled,
    opened,
    prompt_of,
    saying,
)
from tests.support.loopback import QuietHandler, Server
from tests.support.shop import ampere, start


def article(*paragraphs):
    body = "".join(f"<p>{text}</p>" for text in paragraphs)
    return (
        "<!doctype html><html><head><script>track()</script></head><body>"
        f'<nav><a href="/">Subscribe</a></nav><article>{body}</article></body></html>'
    ).encode()


class Site(QuietHandler):
    def do_GET(self):
        versions = self.server.pages[self.path]
        status, headers, body = versions.pop(0) if len(versions) > 1 else versions[0]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)


def page(body, kind="text/html", status=200, **headers):
    return status, {"Content-Type": kind, **headers}, body


@pytest.fixture
def serve():
    """Gives the address of a page, which goes through these versions."""
    with Server(Site) as server:
        server.pages = {}

        def add(*versions):
            server.pages[path := f"/{len(server.pages)}"] = [*versions]
            return server.url + path

        yield add


@pytest.mark.parametrize(
    ("mode", "label", "first", "closing", "steps", "settings"),
    [
        ("reporter", "angle", "claims", "synthesis", 5, (0.6, 300)),
        ("advocate", "strategy", "empirical", "meta_analysis", 5, (0.7, 300)),
        ("mirror", "style", "metaphor", "synthesis", 5, (1.0, 250)),
        ("connector", "layer", "surface", "synthesis", 4, (0.6, 300)),
        ("simulator", "trajectory", "First-Order", "conclusion", 5, (0.7, 350)),
    ],
)
async def test_a_modes_closing_step_sees_the_steps_before_it(
    mode, label, first, closing, steps, settings, tmp_path, serve
):
    url = serve(page(article(GOOD, PROSE[-1])))
    inputs = {"reporter": [url], "connector": [url, "Honey is slow."]}.get(mode, [GOOD])
    async with opened(tmp_path, model := saying(PROSE)) as amplifier:
        entries = await gathered(amplifier.explore(mode, *inputs))
    answers = [entry for entry in entries if label in entry.metadata]
    assert [entry.content for entry in answers] == PROSE[: steps + 1]
    assert (answers[0].metadata[label], answers[-1].metadata[label]) == (first, closing)
    assert {(entry.type, entry.metadata["mode"]) for entry in entries} == {("mode_output", mode)}

    prompts = [*map(prompt_of, model.requests)]
    assert all(text in prompts[-1] for text in PROSE[:steps])
    assert all(GOOD in p and "Subscribe" not in p and "track()" not in p for p in prompts)
    assert {(r.settings["temperature"], r.settings["max_tokens"]) for r in model.requests} == {
        settings
    }


async def test_the_watcher_records_a_baseline_errors_and_changes(tmp_path, serve):
    old, new = page(article(*PROSE[:3])), page(article(*PROSE[1:4]))
    url = serve(old, old, page(b"", status=503), new)
    async with opened(tmp_path, model := saying(["It moved on."])) as amplifier:
        entries = await gathered(amplifier.watch(url, interval=0, max_checks=5))
    steps = [entry.metadata["step"] for entry in entries]
    assert steps == ["baseline", "unchanged", "error", "changed", "unchanged"]
    changed = entries[3]
    assert " ".join(changed.metadata["added"]) == PROSE[3]
    assert " ".join(changed.metadata["removed"]) == PROSE[0]
    assert changed.content.endswith("It moved on.") and len(model.requests) == 1
    (snapshot,) = tmp_path.glob("journals/watcher_snapshots/*_check_4.txt")
    assert snapshot.read_text() == "\n".join(PROSE[1:4])


async def test_a_change_at_the_end_of_a_long_paragraph_shows(tmp_path, serve):
    url = serve(*(page(article(f"{GOOD} {PROSE[0]} {PROSE[1]} It costs ${n}.")) for n in (5, 9)))
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        _, changed = await gathered(amplifier.watch(url, interval=0, max_checks=2))
    assert changed.content.startswith("+ It costs $9.\n- It costs $5.\n")


async def test_markup_is_stripped_from_pages_and_from_nothing_else(tmp_path, serve):
    readme = f"<!-- badge -->\n# Ice\n\n{GOOD}"
    pages = page(readme.encode(), "text/plain"), page(b"Notice\n" + article(GOOD))
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        plain, html = [
            (await gathered(amplifier.explore("reporter", serve(each), steps=1)))[0].content
            for each in pages
        ]
    assert plain == readme and GOOD in html and "track()" not in html


async def test_a_change_is_recorded_when_no_model_can_comment(tmp_path, serve):
    url = serve(page(b"open", "text/plain"), page(b"closed", "text/plain"))
    async with opened(tmp_path, ScriptedModel([ModelError("down")])) as amplifier:
        _, changed = await gathered(amplifier.watch(url, interval=0, max_checks=2))
    assert changed.content.startswith("+ closed\n- open\n\nThere is no commentary")


async def test_a_page_that_cannot_be_read_gets_one_line_and_no_model_call(tmp_path, serve):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        elsewhere = serve(page(article(GOOD))).replace("127.0.0.1", "localhost")
        causes = {
            f"http://127.0.0.1:{dead.getsockname()[1]}/": "cannot fetch",
            serve(page(b"", status=404)): "404",
            serve(page(b"x" * 3_000_000)): "over 2,000,000 bytes",
            serve(page(b"PK", "application/zip")): "not text",
            serve(page(b"\x89PNG", "image/png")): "binary",
            serve(page(b"\x7fELF\0\0", "text/plain")): "binary",
            serve(page(b"<html><script>app()</script></html>")): "no text",
            serve(page(b"", status=302, Location=elsewhere)): "network_domain:localhost",
        }
        async with opened(tmp_path, model := saying(PROSE)) as amplifier:
            for url, cause in causes.items():
                (entry,) = await gathered(amplifier.explore("reporter", url))
                assert cause in entry.content and "\n" not in entry.content
    assert len(failures(tmp_path)) == len(causes) and model.requests == []


async def test_only_an_address_given_as_a_page_grants_its_host(tmp_path, serve):
    url = serve(page(article(GOOD)))
    async with opened(tmp_path, saying(PROSE)) as amplifier:

        async def hosts():
            granted = amplifier.runtime.events("ampere.PermissionGranted")
            return [each async for each in granted if "127.0.0.1" in str(each.event)]

        await gathered(amplifier.explore("advocate", url, steps=1))
        assert await hosts() == []
        await gathered(amplifier.explore("reporter", url, steps=1))
        assert len(await hosts()) == 1


async def test_wrong_inputs_are_refused_by_name(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        for arguments, cause in {
            ("reporter", "example.com"): "not an http",
            ("reporter", "http://[bad"): "not an http",
            ("reporter", "http://ada:secret@127.0.0.1/"): "cannot hold a login",
            ("mirror", " "): "cannot be empty",
            ("mirror", "x" * 20_001): "at most 20,000",
            ("connector", "one"): "2 to 10 sources",
            ("oracle", "why"): "is one of",
        }.items():
            with pytest.raises(UsageError, match=cause):
                amplifier.explore(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "flag"),
    [
        ("reporter", "url"),
        ("advocate", "claim"),
        ("mirror", "theme"),
        ("watcher", "url"),
        ("connector", "sources"),
        ("simulator", "premise"),
    ],
)
def test_a_missing_input_exits_with_1(mode, flag, tmp_path):
    done = ampere("amplifier", "-m", mode, "--model", LOOPBACK, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {mode} needs --{flag}") and done.stderr.count("\n") == 1


@pytest.mark.slow
def test_the_command_takes_sources_in_a_row(tmp_path, provider, serve):
    provider.replies += PROSE[:5]
    sources = "--sources", "Honey is slow.", serve(page(article(GOOD))), "ask"
    done = ampere("amplifier", "-m", "connector", *sources, "--model", LOOPBACK, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "synthesis" in done.stdout and PROSE[4] in done.stdout
    assert journalled(tmp_path)[-1]["metadata"]["sources"] == [*sources[1:]]


@pytest.mark.slow
def test_the_advocate_reads_a_claim_as_windows_saves_it(tmp_path, provider):
    provider.replies += PROSE[:2]
    flags = "-m", "advocate", "--num-thoughts", 1, "--model", LOOPBACK
    with start("amplifier", *flags, cwd=tmp_path, stdin=subprocess.PIPE, text=False) as process:
        process.communicate("\ufeffCafés are\r\nquiet.\r\n".encode(), timeout=200)
    assert process.returncode == 0
    assert journalled(tmp_path)[-1]["metadata"]["claim"] == "Cafés are\nquiet."


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_claim_in_another_encoding_is_refused_by_name(encoding, tmp_path):
    flags = "-m", "advocate", "--model", LOOPBACK
    with start("amplifier", *flags, cwd=tmp_path, stdin=subprocess.PIPE, text=False) as process:
        _, complaint = process.communicate("Cafés are quiet.".encode(encoding), timeout=200)
    assert (process.returncode, complaint) == (2, b"error: an input is not UTF-8 text\n")


@pytest.mark.slow
def test_an_input_for_another_mode_is_pointed_out(tmp_path, provider):
    provider.replies.append(GOOD)
    flags = "--claim", "Ice is slow.", "--max-thoughts", 1, "--model", LOOPBACK
    done = ampere("amplifier", *flags, cwd=tmp_path)
    assert done.stderr == "warning: --claim is for another --mode, and is ignored\n"
