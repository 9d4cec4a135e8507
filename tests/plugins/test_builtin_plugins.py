"""Files, fetch and the terminal."""

import gzip
import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from ampere import Runtime, Spark
from ampere.plugins import Fetch, FileRead, Files, FileWrite, Terminal
from ampere.testing import ScriptedModel, ToolCall
from tests.support.loopback import QuietHandler, Server
from tests.support.shop import Said, needs_sandbox, results_of, using

EVERYWHERE = [FileRead("/"), FileWrite("/")]
LOOPBACK = ["network_domain:127.0.0.1"]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    (root := tmp_path / "root").mkdir()
    (root / "link").symlink_to(tmp_path)
    (root / "dangling").symlink_to(tmp_path / "new.txt")
    (root / "loop").symlink_to("loop")
    return root


def read(path):
    return ToolCall("read_file", {"path": str(path)})


def write(path, text="x"):
    return ToolCall("write_file", {"path": str(path), "text": text})


async def test_files_are_written_read_edited_and_listed(root):
    (root / "dos.txt").write_bytes("\ufeffcafé\r\nthé\r\n".encode())
    edit = ToolCall("edit_file", {"path": "dos.txt", "old": "café\nthé", "new": "lait\neau"})
    calls = write("a/b.txt", "é"), read("dos.txt"), edit, edit, ToolCall("list_files")
    assert await results_of(Files(root), [FileRead(root), FileWrite(root)], *calls) == [
        ("ok", "wrote 2 bytes"),
        ("ok", "café\nthé\n"),
        ("ok", "wrote 14 bytes"),
        ("error", "that passage occurs 0 times in dos.txt"),
        ("ok", ["dos.txt", "a/b.txt"]),
    ]
    assert (root / "dos.txt").read_bytes() == "\ufefflait\r\neau\r\n".encode()


async def test_no_grant_reaches_outside_the_root(root):
    paths = "../outside.txt", "link/outside.txt", root.parent / "outside.txt", "dangling", "a\0b"
    paths += ("loop/../link/outside.txt",)
    calls = [make(path) for path in paths for make in (read, write)]
    results = await results_of(Files(root), EVERYWHERE, *calls)
    assert [status for status, _ in results] == ["denied"] * 12
    assert (root.parent / "outside.txt").read_text() == "private"
    assert not (root.parent / "new.txt").exists()


async def test_a_grant_covers_a_folder_and_a_revocation_inside_it_wins(root):
    calls = [write(path) for path in ("src/a", "src2/a", "src/keep/a", "src/../a")]
    model, grants = ScriptedModel([*calls, "ok"]), {"files": [FileWrite(root / "src")]}
    async with Runtime(":memory:", agents=[using(Files(root))], model=model, grants=grants) as rt:
        await rt.revoke("files", FileWrite(root / "src/keep"))
        trace = await rt.trace((await rt.run(Said(text="hi"))).id)
    assert [call.status for call in trace.tool_calls] == ["ok", "denied", "denied", "denied"]
    assert [tool.name for tool in model.requests[0].tools] == ["write_file"]


async def test_what_cannot_be_read_is_named(root):
    (root / "big").write_text("x" * 11)
    (root / "binary").write_bytes(b"\xff\xfe")
    os.mkfifo(root / "pipe")
    calls = [*map(read, ("big", "binary", "pipe", "none")), write("big", "y" * 11)]
    results = await results_of(Files(root, max_bytes=10), EVERYWHERE, *calls)
    reasons = "Files.max_bytes", "not UTF-8", "not a plain file", "no file none", "Files.max_bytes"
    assert all(reason in text for reason, (_, text) in zip(reasons, results, strict=True))
    assert (root / "big").read_text() == "x" * 11


class Site(QuietHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        port = self.server.server_port
        redirects = {"/near": "/page", "/far": f"http://localhost:{port}/page", "/loop": "/loop"}
        redirects |= {"/file": "file:///nothing", "/port": "http://127.0.0.1:99999/"}
        kind, body = {
            "/page": ("text/html; charset=latin-1", "café".encode("latin-1")),
            "/meta": ("text/html", '<meta charset="shift_jis">海'.encode("shift_jis")),
            "/marked": ("text/plain", "café".encode("utf-16")),
            "/unsaid": ("text/plain", ("x" * 20_000 + "café").encode()),
            "/image": ("image/png", b"png"),
            "/zip": ("application/zip", b"PK"),
            "/packed": ("text/plain", gzip.compress(b"x" * 1_000_000)),
        }.get(self.path, ("text/plain", b""))
        self.send_response(302 if self.path in redirects else 404 if self.path == "/none" else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Location", redirects.get(self.path, ""))
        if self.path == "/packed":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            while self.path == "/endless":
                self.wfile.write(b"x" * 10_000)
            while self.path == "/drip" and not self.server.closing.wait(0.05):
                self.wfile.write(b"x")


@pytest.fixture
def site():
    with Server(Site) as server:
        server.asked = []
        server.get = lambda path: ToolCall("fetch", {"url": server.url + path})
        yield server


async def test_fetch_checks_the_host_of_every_redirect(site):
    near, far = await results_of(Fetch(), LOOPBACK, site.get("/near"), site.get("/far"))
    assert near == ("ok", "café")
    why = "fetch needs network_domain:localhost, which is not granted"
    assert far == (
        "denied",
        f"the page redirects to http://localhost:{site.server_port}/page, and {why}",
    )
    assert site.asked == ["/near", "/page", "/far"]

    both = [*LOOPBACK, "network_domain:localhost"]
    assert await results_of(Fetch(), both, site.get("/far")) == [("ok", "café")]


async def test_fetch_asks_no_host_that_is_not_granted(site):
    port = site.server_port
    urls = f"http://localhost:{port}/", f"http://127.0.0.1@localhost:{port}/", "file:///nothing", ""
    results = await results_of(Fetch(), LOOPBACK, *(ToolCall("fetch", {"url": u}) for u in urls))
    assert ([status for status, _ in results], site.asked) == (["denied"] * 4, [])


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/endless", "Fetch.max_bytes"),
        ("/packed", "Fetch.max_bytes"),
        ("/drip", "Fetch.timeout"),
        ("/loop", "redirects more than"),
        ("/file", "only http"),
        ("/port", "no port 99999"),
        ("/zip", "application/zip"),
        ("/none", "404"),
    ],
)
async def test_fetch_names_what_it_will_not_take(site, path, reason):
    fetch = Fetch(max_bytes=100_000, timeout=0.3 if path == "/drip" else 60)
    ((status, text),) = await results_of(fetch, LOOPBACK, site.get(path))
    assert status == "error" and reason in text


async def test_a_page_is_read_in_the_encoding_that_it_declares_or_else_as_utf_8(site):
    results = await results_of(Fetch(), LOOPBACK, *map(site.get, ("/meta", "/marked", "/unsaid")))
    assert [text[-4:] for _, text in results] == ['s">海', "café", "café"]


async def test_a_fetched_image_is_an_attachment(site):
    ((_, result),) = await results_of(Fetch(), LOOPBACK, site.get("/image"))
    assert result["media_type"] == "image/png"


async def shell(root, *commands, sparks=(), **options):
    grants = ["native_action:terminal", FileRead(root), FileWrite(root)]
    calls = [ToolCall("run_command", {"command": command}) for command in commands]
    return await results_of(Terminal(root, **options), grants, *calls, sparks=sparks)


@needs_sandbox
async def test_a_command_sees_its_folder_and_nothing_else_of_ours(root, monkeypatch):
    monkeypatch.setenv("PRIVATE_THING", "1")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        connect = f"bash -c 'echo >/dev/tcp/127.0.0.1/{ours.getsockname()[1]}'"
        results = await shell(
            root,
            "echo é > made; cat made; echo oops >&2; exit 3",
            *("cat link/outside.txt", "test -w /usr", "env | grep PRIVATE_THING", connect),
        )
    assert results[0] == ("ok", {"status": 3, "output": "é\noops\n"})
    assert (root / "made").exists()
    assert [result["status"] for _, result in results[1:]] == [1, 1, 1, 1]


@needs_sandbox
async def test_a_command_is_capped_and_leaves_nothing_running(root):
    ((_, long),) = await shell(root, "seq 100000", max_bytes=100)
    assert long["output"].startswith("1\n2\n") and long["output"].endswith("100000\n")
    assert len(long["output"]) < 150 and "bytes left out" in long["output"]

    ((status, text),) = await shell(root, "sleep 54321 & sleep 54321", timeout=0.5)
    assert status == "error" and "Terminal.timeout" in text
    for process in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            assert process.read_bytes() != b"sleep\x0054321\x00"


@pytest.mark.parametrize("folder", [".", "not-made-yet"])
async def test_a_spark_that_narrows_files_rules_out_the_terminal(root, folder):
    root /= folder
    ((status, _),) = await shell(root, "touch made", sparks=[Spark("s", forbidden=[".env"])])
    assert status == "denied" and not (root / "made").exists()


async def test_with_no_working_sandbox_nothing_is_run(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    ((status, text),) = await shell(root, "echo > made")
    assert status == "error" and "bubblewrap" in text

    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    ((status, text),) = await shell(root, "echo > made")
    assert status == "error" and "no namespaces" in text and not (root / "made").exists()
