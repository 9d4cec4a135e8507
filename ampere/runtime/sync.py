"""For programs with no event loop of their own: one call, or a runtime in a background thread."""

import asyncio
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import wraps
from os import PathLike
from typing import Any, Self, TypeVar

from ampere.bus.events.base import Event
from ampere.bus.subscription import Subscription
from ampere.errors import UsageError
from ampere.runtime.memory import Memories
from ampere.runtime.results import Run
from ampere.runtime.runtime import Producing, Runtime, options_of
from ampere.runtime.scheduling.ownership import new_event_id
from ampere.threads import run_to_end

T = TypeVar("T")


def run_sync(
    agent: Producing[T], event: Event, *, db: str | PathLike[str] = "ampere.db", **options: Any
) -> Run[T]:
    """For scripts: open a runtime, run one agent on one event, and close it.

    This call executes the run, with its own agent, model and deps, whoever else has the log open.
    """

    async def main() -> Run[T]:
        runtime, event_id = Runtime(db, agents=[agent], **options), None
        if options_of(runtime).executed:
            event_id = options_of(runtime).own_event = new_event_id()
        async with runtime:
            return await runtime.run(event, agent, id=event_id)

    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError(
            "an event loop is running here: use `async with Runtime(...)`, or SyncRuntime"
        )
    return run_to_end(main())


class _Blocking:
    """Has the members of an object that lives on a loop. Its async methods block the caller."""

    def __init__(self, target: Any, call: Callable[[Callable[[], Any]], Any]) -> None:
        self._target = target
        self._call = call

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return self._blocking(member)

        @wraps(member)
        def method(*arguments: Any, **named: Any) -> Any:
            return self._blocking(self._call(lambda: member(*arguments, **named)))

        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(self._target) if name[0] != "_")]

    def _blocking(self, value: Any) -> Any:
        if isinstance(value, Subscription):
            return _BlockingSubscription(value, self._call)
        if isinstance(value, AsyncIterator):
            return self._items_of(value)
        return _Blocking(value, self._call) if isinstance(value, Memories) else value

    def _items_of(self, items: AsyncIterator[T]) -> Iterator[T]:
        end = object()
        try:
            while (item := self._call(lambda: anext(items, end))) is not end:
                yield item
        finally:
            if inspect.isasyncgen(items):
                with suppress(UsageError, RuntimeError):  # closed, or still being cancelled
                    self._call(items.aclose)


class _BlockingSubscription(_Blocking):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        return self._items_of(self._target)


class SyncRuntime(_Blocking):
    """A `Runtime` on a background loop, with the same arguments and methods and no `await`.

    Any thread may call it, also one with a running loop. Use `with`, or `open()` and `close()`.
    """

    def __init__(self, db: str | PathLike[str] = "ampere.db", **options: Any) -> None:
        super().__init__(Runtime(db, **options), self._on_loop)
        self.lock = self._target.lock  # which needs no loop
        self._turn = threading.Lock()  # between handing the loop a call, and stopping it
        self._thread: threading.Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._process = os.getpid()

    def open(self) -> Self:
        """Start the background loop, and resume unfinished runs. Pair it with `close`."""
        opened: Future[None] = Future()
        with self._turn:
            if self._thread:
                raise UsageError("the runtime is already open")
            self._stop: Future[None] = Future()
            self._closed: Future[None] = Future()
            self._process = os.getpid()
            self._thread = threading.Thread(
                target=self._run, args=[opened], name="ampere", daemon=True
            )
            self._thread.start()
        try:
            opened.result()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Stops runs where they can be resumed. Calls that are waiting raise."""
        self._check_caller()
        with self._turn:
            thread, self._thread, self._loop = self._thread, None, None
        if thread:
            with suppress(InvalidStateError):  # its loop has stopped by itself
                self._stop.set_result(None)
            thread.join()
            self._closed.result()

    __enter__ = open

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, opened: Future[None]) -> None:
        async def serve() -> None:
            async with self._target:
                with self._turn:
                    self._loop = asyncio.get_running_loop() if self._thread else None
                opened.set_result(None)
                await asyncio.wrap_future(self._stop)

        try:
            run_to_end(serve())
        except BaseException as error:
            (self._closed if opened.done() else opened).set_exception(error)
        finally:
            self._loop = None
            if not self._closed.done():
                self._closed.set_result(None)

    def _on_loop(self, function: Callable[[], Awaitable[T] | T]) -> T:
        async def call() -> T:
            result = function()
            return await result if inspect.isawaitable(result) else result

        self._check_caller()
        with self._turn:
            if self._loop is None:
                raise UsageError("the runtime is not open: use it inside `with SyncRuntime(...)`")
            pending = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return pending.result()
        except CancelledError:
            raise UsageError("the runtime was closed during this call") from None
        finally:
            pending.cancel()  # after Ctrl-C

    def _check_caller(self) -> None:
        if self._thread and os.getpid() != self._process:
            raise UsageError("this runtime was opened before a fork; open one in each process")
        if threading.current_thread() is self._thread:
            raise UsageError("an async tool or hook would block the runtime's loop; use `ctx`")
