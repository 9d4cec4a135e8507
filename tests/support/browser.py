"""The Chromium on PATH, and an HTTP client, for the UI's tests."""

import shutil
from contextlib import asynccontextmanager, contextmanager

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from ampere import Runtime
from ampere.ui import serve
from tests.support.shop import start

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


@asynccontextmanager
async def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    faults = []

    def check(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            faults.append(request.url)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport={"width": 1360, "height": 900}, timezone_id="UTC")
        page.on("pageerror", faults.append)
        page.on("request", check)
        yield page
        await browser.close()
    assert faults == []


def client_of(url, **options):
    """For plain HTTP, so it loads no certificates, which would take longer than most tests."""
    return httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60, **options)


@asynccontextmanager
async def served(*agents, db=":memory:", ui=None, **options):
    """A runtime, and the address of its UI."""
    async with (
        Runtime(db, agents=agents, **options) as runtime,
        serve(runtime, port=0, **ui or {}) as url,
    ):
        yield runtime, url


@asynccontextmanager
async def api(*agents, **options):
    async with served(*agents, **options) as (runtime, url), client_of(f"{url}api/") as client:
        yield runtime, client


@contextmanager
def ui_process(*arguments, cwd):
    """`ampere ui` as a process of its own, and its address."""
    with start("ui", "--port", "0", *arguments, cwd=cwd) as process:
        try:
            line = process.stdout.readline()
            assert "http://" in line, process.stderr.read()
            yield process, next(word for word in line.split() if word.startswith("http://"))
        finally:
            process.kill()
