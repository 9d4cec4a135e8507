"""The UI on a log of 1,000,000 events, and what watching costs a run. Give a DB to reuse one."""

import asyncio
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import httpx
from playwright.async_api import Page, async_playwright

from ampere import Runtime
from ampere.plugins import NativeAction
from ampere.testing import ScriptedModel, ToolCall
from ampere.ui import serve
from benchmarks import big_log
from benchmarks.contenders.ampere_default import Asked, Looker
from benchmarks.workload import FINAL_ANSWER, Workload

EVENTS = 1_000_000
LONG_RUN = 2000
REQUESTS = 200
ROUNDS = 5

SCROLL = """async () => {
  const list = document.querySelector(".waterfall"), gaps = [];
  let last = await new Promise(requestAnimationFrame);
  while (list.scrollTop + list.clientHeight < list.scrollHeight - 1) {
    list.scrollTop += 200;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""
APPEARS = """text => new Promise(done => {
  const look = () => document.body.textContent.includes(text)
    ? done(Date.now()) : requestAnimationFrame(look);
  look();
})"""


def report(what: str, milliseconds: list[float]) -> None:
    p95 = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    middle, most = statistics.median(milliseconds), max(milliseconds)
    print(f"| {what} | {middle:.0f} | {p95:.0f} | {most:.0f} | {len(milliseconds)} |", flush=True)


def looker(db: Path, steps: int, runs: int = 1) -> Runtime:
    calls = [ToolCall("look_up", {"step": step}) for step in range(steps)]
    model, grants = ScriptedModel([*calls, FINAL_ANSWER]), {"Looker": [NativeAction("look_up")]}
    return Runtime(db, agents=[Looker(Workload(runs, steps))], model=model, grants=grants)


@contextmanager
def ui_process(db: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "ampere", "ui", "--port", "0", "--db", str(db)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield next(word for word in process.stdout.readline().split() if "://" in word)
        finally:
            process.terminate()


@asynccontextmanager
async def tab() -> AsyncIterator[Page]:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield await browser.new_page(viewport={"width": 1360, "height": 900})
        await browser.close()


async def answering(url: str, ids: list[str], long_run: str) -> None:
    pick = random.Random(0).choice
    async with httpx.AsyncClient(base_url=f"{url}api/", trust_env=False, timeout=60) as client:
        for what, path, count in (
            ("The run list", lambda: "runs", REQUESTS),
            ("A search that matches one run", lambda: f"runs?q={pick(ids)}", REQUESTS),
            ("The trace of a 10-step run", lambda: f"runs/{pick(ids)}", REQUESTS),
            ("The graph", lambda: "graph", 40),
            ("The trace of the 2,000-step run", lambda: f"runs/{long_run}", 40),
            ("Its events, which its page reads", lambda: f"runs/{long_run}/events?clip=1", 40),
        ):
            took = []
            for _ in range(count):
                began = time.perf_counter()
                (await client.get(path())).raise_for_status()
                took.append(1000 * (time.perf_counter() - began))
            report(what, took)


async def appearing(page: Page, db: Path, url: str) -> None:
    pause = random.Random(0).uniform
    echo = ScriptedModel(lambda request: request.messages[-1].text[-40:])
    async with Runtime(db, agents=[Looker(Workload(0, 1))], model=echo) as runtime:
        for place, shows in (("runs", "a new run in the list"), ("thoughts", "a thought")):
            await page.goto(f"{url}#/{place}")
            took = []
            for number in range(100):
                await asyncio.sleep(pause(0.1, 0.4))
                marker = f"marker-{place}-{number}."
                seen = asyncio.create_task(page.evaluate(APPEARS, marker))
                began = time.time()
                await runtime.run(Asked(text=marker))
                took.append(await seen - 1000 * began)
            report(f"From publishing in another process to {shows}", took)


async def steps_a_second(folder: Path, watcher: str, page: Page) -> float:
    db = Path(tempfile.mkdtemp(dir=folder)) / "ampere.db"
    async with looker(db, 10, 300) as runtime, AsyncExitStack() as stack:
        url = await stack.enter_async_context(serve(runtime, port=0)) if watcher != "no UI" else ""
        if watcher == "a stalled reader":
            stalled = stack.enter_context(
                socket.create_connection(("127.0.0.1", httpx.URL(url).port))
            )
            stalled.sendall(b"GET /api/stream?text=1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        elif watcher == "the run list open":
            await page.goto(url)
            stack.push_async_callback(page.goto, "about:blank")
        await runtime.rebuild()
        await asyncio.sleep(0.5)
        began = time.perf_counter()
        for _ in range(3):
            await asyncio.gather(*(runtime.run(Asked(text="go")) for _ in range(100)))
        return 3000 / (time.perf_counter() - began)


async def main(folder: Path, db: Path) -> None:
    if not db.exists():
        await big_log.fill(str(db), str(EVENTS))
    async with looker(db, LONG_RUN) as runtime:
        long_run = (await runtime.run(Asked(text="long"))).id
        ids = [run.id for run in await runtime.runs(limit=None) if run.id != long_run]
    print(f"{len(ids):,} runs")
    print("\n| Milliseconds | Median | p95 | Most | Samples |\n|---|---|---|---|---|")
    async with tab() as page:
        with ui_process(db) as url:
            await answering(url, ids, long_run)
            await page.goto(f"{url}#/runs/{long_run}")
            await page.get_by_role("option").first.wait_for()
            report("A frame, scrolling through that run", await page.evaluate(SCROLL))
            await appearing(page, db, url)
        watchers = ("no UI", "the UI served", "a stalled reader", "the run list open")
        rounds = [[await steps_a_second(folder, w, page) for w in watchers] for _ in range(ROUNDS)]
    print("\n| In the agents' own process | Tool steps a second |\n|---|---|")
    for watcher, rates in zip(watchers, zip(*rounds, strict=True), strict=True):
        middle = statistics.median(rates)
        print(f"| {watcher} | {middle:,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "big.db")
        asyncio.run(main(Path(scratch), log))
