"""Procrastinate, with a queue for each agent. A job is only a hint that a run may have work to do.

So one that is lost is made again from the log, and one too many finds nothing to do.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, NotificationCallback
from psycopg_pool import AsyncConnectionPool, PoolClosed

from ampere.bus.storage.log import Log
from ampere.bus.storage.postgres.connection import (
    cause,
    connect,
    has_table,
    parameters,
    session_settings,
)
from ampere.bus.storage.table import LOCK_SECONDS
from ampere.errors import StorageError
from ampere.journal.call_ids import derive_id

T = TypeVar("T")

logger = logging.getLogger("ampere")

_TASK = "ampere.run"
_PAUSE_SECONDS = 0.25
_POLL_SECONDS = 1  # for retries that fall due; a new job is announced
_LONGEST_RETRY_SECONDS = 300
_OF_RUNS = "SELECT args->>'run' AS run FROM procrastinate_jobs WHERE queue_name = ANY(%(queues)s)"
_ALIVE = (
    "SELECT id FROM procrastinate_workers "
    "WHERE last_heartbeat > now() - make_interval(secs => %(seconds)s)"
)

# Ampere says what went wrong with a run, and this would say it again with a traceback.
logging.getLogger("procrastinate").addHandler(logging.NullHandler())


def _queue(agent: str) -> str:
    return derive_id(agent)  # a name may be too long for a channel


class _Backoff(procrastinate.BaseRetryStrategy):
    def get_retry_decision(
        self, *, exception: BaseException, job: Job
    ) -> procrastinate.RetryDecision | None:
        seconds = min(2 ** min(job.attempts, 10), _LONGEST_RETRY_SECONDS)
        return procrastinate.RetryDecision(retry_in={"seconds": seconds})


class _Manager(JobManager):
    """Keeps workers going through a restart of the server, and lets them share one listener."""

    def __init__(self, connector: Any) -> None:
        super().__init__(connector)
        self.draining = False
        self._workers: dict[str, NotificationCallback] = {}
        self._notified: Counter[str] = Counter()

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        self._workers |= dict.fromkeys(queues or (), on_notification)
        await asyncio.Future()

    async def listen_for_all(self, queues: Sequence[str]) -> None:
        async def heard(*, channel: str, notification: Any) -> None:
            await self.notify(channel.rpartition("#")[2])

        await _retry_until_connected(
            lambda: JobManager.listen_for_jobs(self, on_notification=heard, queues=queues)
        )

    async def notify(self, queue: str) -> None:
        self._notified[queue] += 1
        if worker := self._workers.get(queue):
            await worker(channel=queue, notification={"type": "job_inserted", "job_id": 0})

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        (queue,) = queues or ()
        while not self.draining:  # the worker keeps running, for its heartbeat
            before = self._notified[queue]
            job = await super().fetch_job([queue], worker_id)
            if job or before == self._notified[queue]:  # a worker forgets what it hears meanwhile
                return job
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        await _retry_until_connected(lambda: JobManager.finish_job(self, job, status, delete_job))
        await self.notify(job.queue)  # another may have waited for its lock

    async def retry_job(self, job: Job, *arguments: Any, **options: Any) -> None:
        await _retry_until_connected(lambda: JobManager.retry_job(self, job, *arguments, **options))

    async def update_heartbeat(self, worker_id: int) -> None:
        await _retry_until_connected(lambda: JobManager.update_heartbeat(self, worker_id))


async def _retry_until_connected(work: Callable[[], Awaitable[None]]) -> None:
    """Until the server answers. If it says no, the job was taken for stalled and is gone."""
    while True:
        try:
            return await work()
        except ConnectorException as error:
            is_away = isinstance(error.__cause__, psycopg.OperationalError)
            if not is_away or isinstance(error.__cause__, PoolClosed):
                return None
        await asyncio.sleep(_PAUSE_SECONDS)


async def _set_up(db: psycopg.AsyncConnection[Any]) -> None:
    await db.set_autocommit(True)
    # The log is the truth, so a job need not wait for the disk.
    await db.execute(session_settings(synchronous_commit="off"))


class Jobs:
    def __init__(self, log: Log, takeover_seconds: float) -> None:
        self._log = log
        self._stalled_after = takeover_seconds / 2
        self.heartbeat_seconds = takeover_seconds / 10
        settings = parameters(log.location)
        del settings["autocommit"]  # which Procrastinate's listener gives too
        self._pool = AsyncConnectionPool(
            kwargs=settings,
            configure=_set_up,
            min_size=1,
            max_size=2,
            open=False,
        )
        self._app = procrastinate.App(connector=procrastinate.PsycopgConnector())
        self._manager = self._app.job_manager = _Manager(self._app.connector)
        self._task = self._app.task(name=_TASK, pass_context=True, retry=_Backoff())(
            self._execute_job
        )
        self._executors: dict[str, Callable[[str], Awaitable[None]]] = {}
        self._workers: list[asyncio.Task[None]] = []
        self._opening = asyncio.Lock()
        self._is_closing = False

    async def open(self) -> None:
        async with self._opening:
            if self._pool.closed:
                await asyncio.to_thread(self._make_tables)
                await self._pool.open()
                await self._app.open_async(self._pool)

    def _make_tables(self) -> None:
        try:
            with connect(self._log.location) as db, db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(hashtextextended('ampere jobs', 0))")
                if not has_table(db, "procrastinate_jobs"):
                    db.execute(self._app.schema_manager.get_schema())
        except psycopg.Error as error:
            raise self._storage_error(error) from None

    def work(self, agents: Mapping[str, tuple[Callable[[str], Awaitable[None]], int]]) -> None:
        """Give each agent's runs to its function, so many at once."""
        for agent, (execute, at_once) in agents.items():
            self._executors[_queue(agent)] = execute
            self._workers.append(asyncio.create_task(self._work(_queue(agent), at_once)))
        self._workers.append(asyncio.create_task(self._manager.listen_for_all([*self._executors])))

    async def _work(self, queue: str, at_once: int) -> None:
        while not self._is_closing:  # a cancellation in mid-query comes back as another error
            # It stops if a fetch is cut off, or if it was removed for missing its heartbeats.
            try:
                await self._app.run_worker_async(
                    queues=[queue],
                    concurrency=at_once,
                    delete_jobs="always",
                    install_signal_handlers=False,
                    fetch_job_polling_interval=_POLL_SECONDS,
                    abort_job_polling_interval=3600,
                    update_heartbeat_interval=self.heartbeat_seconds,
                    stalled_worker_timeout=self._stalled_after,
                    shutdown_graceful_timeout=self.heartbeat_seconds,
                )
            except ConnectorException as error:
                if not isinstance(error.__cause__, psycopg.OperationalError):
                    logger.error("%s", self._storage_error(error.__cause__ or error))
                    await asyncio.sleep(self.heartbeat_seconds)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _execute_job(self, context: procrastinate.JobContext, run: str) -> None:
        await self._executors[context.job.queue](run)

    def stop_fetching(self) -> None:
        self._manager.draining = True

    async def close(self) -> None:
        self._is_closing = True
        for worker in self._workers:
            worker.cancel()
        if self._workers:
            await asyncio.wait(self._workers, timeout=LOCK_SECONDS / 10)
        await self._pool.close()

    # Deferring

    async def defer(self, agent: str, locks: Mapping[str, str]) -> None:
        """A job for each of these runs, in order. Of those with one lock, one goes at a time."""
        jobs = [
            self._task.configure(queue=_queue(agent), lock=lock).make_new_job(run=run)
            for run, lock in locks.items()
        ]
        if jobs:
            await self._translating_errors(self._manager.batch_defer_jobs_async(jobs))

    async def defer_once(self, agent: str, run: str, lock: str) -> None:
        waiting = f"{_OF_RUNS} AND lock = %(lock)s AND status = 'todo' AND args->>'run' = %(run)s"
        if not await self._select(waiting, queues=[_queue(agent)], lock=lock, run=run):
            await self.defer(agent, {run: lock})

    async def drop_stalled(self) -> None:
        """Not retried, since a worker that woke late would then finish its successor's job."""
        stalled = self._manager.get_stalled_jobs(seconds_since_heartbeat=self._stalled_after)
        for job in await self._translating_errors(stalled):
            await self._manager.finish_job(job, Status.FAILED, delete_job=True)

    # Looking

    async def runs_of(self, agent: str) -> set[str]:
        return {row["run"] for row in await self._select(_OF_RUNS, queues=[_queue(agent)])}

    async def is_executing(self, agent: str, run: str) -> bool:
        """Whether a worker that is alive is executing this run."""
        query = f"{_OF_RUNS} AND status = 'doing' AND args->>'run' = %(run)s"
        query += f" AND worker_id IN ({_ALIVE})"
        given = {"queues": [_queue(agent)], "run": run, "seconds": self._stalled_after}
        return bool(await self._select(query, **given))

    async def has_workers(self) -> bool:
        return bool(await self._select(_ALIVE, seconds=self._stalled_after))

    async def _select(self, query: Any, **given: object) -> list[dict[str, Any]]:
        await self.open()
        return await self._translating_errors(
            self._app.connector.execute_query_all_async(query, **given)
        )

    async def _translating_errors(self, question: Awaitable[T]) -> T:
        try:
            return await question
        except ConnectorException as error:
            raise self._storage_error(error.__cause__ or error) from None

    def _storage_error(self, error: BaseException) -> StorageError:
        return StorageError(f"cannot use the jobs in {self._log.location}: {cause(error)}")
