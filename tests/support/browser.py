"""The Chromium on PATH, and an HTTP client, for the UI's tests."""

import shutil
from contextlib import asynccontextmanager, contextmanager

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from ampere import Runtime
from ampere.ui import serve
from tests.support.shop import ROOT, start

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

DESKTOP, PHONE = {"width": 1360, "height": 900}, {"width": 375, "height": 740}
AXE = ROOT / "tests/serving/clients/node_modules/axe-core/axe.min.js"

# A diagram and a row of the waterfall are meant to scroll or be cut short.
_AUDIT = """async () => {
  await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  const outside = [...document.querySelectorAll("nav a, main *, dialog *")].filter(
    (it) => it.getBoundingClientRect().right > innerWidth && !it.closest(".graph, .clipped, svg"),
  );
  return [
    ...serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`)),
    ...outside.slice(0, 1).map((it) => `off the screen: ${it.outerHTML.slice(0, 200)}`),
  ];
}"""

expect.set_options(timeout=30_000)


@asynccontextmanager
async def tab(timezone="UTC"):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    faults = []

    def check(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            faults.append(request.url)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport=DESKTOP, timezone_id=timezone)
        page.on("pageerror", faults.append)
        page.on("request", check)
        yield page
        await browser.close()
    assert faults == [], faults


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


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def port_of(url):
    return int(url.strip("/").rpartition(":")[2])


async def faults_of_access(page):
    """What axe-core finds serious, in light and dark, and whatever leaves a phone's screen."""
    if not AXE.exists():
        pytest.skip("needs axe-core, which `make test-slow` installs")
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(AXE.read_text())
    found = []
    for size, scheme in (DESKTOP, "light"), (PHONE, "dark"):
        await page.set_viewport_size(size)
        await page.emulate_media(color_scheme=scheme)
        found += await page.evaluate(_AUDIT)
    await page.set_viewport_size(DESKTOP)
    return found
