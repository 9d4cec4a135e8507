"""Threads and event loops that never keep a process from exiting."""

import asyncio
import inspect
import os
import queue
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10
_CLEANUP_SECONDS = 0.5


class DaemonExecutor(ThreadPoolExecutor):
    """Python joins the standard pool's threads at exit, even one whose work was given up on.

    It is a subclass only because asyncio accepts no other default executor.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        future: Future[T] = Future()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="ampere-worker", daemon=True).start()
        self._jobs.put((future, lambda: function(*arguments, **named)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        pass

    def _work(self) -> None:
        while True:
            try:
                _complete(*self._jobs.get(timeout=_IDLE_SECONDS), self._idle.release)
            except queue.Empty:
                if self._idle.acquire(blocking=False):  # or else a job is on its way
                    return


def _complete(future: Future[Any], job: Callable[[], Any], on_done: Callable[[], None]) -> None:
    error: BaseException | None = None
    result, is_wanted = None, future.set_running_or_notify_cancel()
    try:
        result = job() if is_wanted else None
    except StopIteration as stop:  # which an asyncio future refuses
        error = RuntimeError(f"the function raised {stop!r}")
    except BaseException as failure:
        error = failure
    on_done()
    if error:
        future.set_exception(error)
    elif is_wanted:
        future.set_result(result)


DAEMON_THREADS = DaemonExecutor()
if hasattr(os, "register_at_fork"):  # a child has none of the idle threads
    os.register_at_fork(after_in_child=DAEMON_THREADS.__init__)  # type: ignore[misc]


def run_to_end(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but it waits for no thread, and only briefly for a task left behind."""
    runner = asyncio.Runner()
    loop = runner.get_loop()
    loop.set_default_executor(DAEMON_THREADS)
    try:
        return run_past_exits(runner, main)
    finally:
        try:
            loop.run_until_complete(_clean_up())
        finally:
            asyncio.set_event_loop(None)
            loop.close()


def run_past_exits(runner: asyncio.Runner, main: Coroutine[Any, Any, T]) -> T:
    """`sys.exit()` in any task stops its loop. In a tool's, it should only be that tool's error."""
    task = runner.get_loop().create_task(main)

    async def finish() -> T:
        return await task

    while True:
        try:
            return runner.run(finish())
        except SystemExit as error:
            frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
            is_from_task = any(code.co_flags & inspect.CO_COROUTINE for code in frames)
            if is_from_task and not task.done():
                continue
            if task.cancel():  # from a signal's handler
                runner.get_loop().run_until_complete(asyncio.wait([task]))
            raise


async def _clean_up() -> None:
    left = asyncio.all_tasks() - {asyncio.current_task()}
    for task in left:
        task.cancel()
    if left:
        await asyncio.wait(left, timeout=_CLEANUP_SECONDS)
    closing = asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait([closing], timeout=_CLEANUP_SECONDS)
