"""Decides which events go when runs are pruned. Nothing that is left may need one of them.

Runs go in families: those that share a trigger, with their forks and the runs that they asked.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain

from ampere.bus.encoding.record import FEEDBACK, PUBLISHED, RUN, Record, locate
from ampere.bus.events import builtin
from ampere.bus.events.base import BUILTIN_PREFIX
from ampere.projections.base import rows_at
from ampere.projections.references import STEPS
from ampere.projections.spend import USES
from ampere.projections.timers import timer_name, timers
from ampere.runtime.history.lookup import Lookup, run_of
from ampere.runtime.scheduling.timers import fired_stream

_RETIRED_AFTER = timedelta(days=30)
_MOST_AGENTS = 100_000

_MEMORY = builtin.KnowledgeStored, builtin.KnowledgeRetracted, builtin.HistoryExtended
_TIMERS = builtin.TimerSet, builtin.TimerCancelled
_ENDINGS = builtin.RunEnded, builtin.RunRetried
_BOARD = {f"{BUILTIN_PREFIX}TasksPlanned", f"{BUILTIN_PREFIX}TaskMoved"}
_BOOKKEEPING = builtin.BudgetCharged, builtin.TextEmbedded

_IN_USE = "with runs that are newer or unfinished"


class Prunable:
    """One batch. All of it blocks.

    `needed` are the types that users' projections are built from, and `agents` those known here.
    """

    def __init__(
        self,
        lookup: Lookup,
        before: datetime,
        now: datetime,
        needed: Collection[str] | None,
        agents: Collection[str],
    ) -> None:
        self.records: dict[int, Record] = {}
        self.runs: list[Record] = []  # the first event of each
        self.held: dict[str, str] = {}  # why each run that is old enough has to stay
        self._lookup, self._log, self._before, self._needed = lookup, lookup.log, before, needed
        self._streams: dict[str, list[Record]] = {}  # of runs, with controls and feedback
        self._at: dict[int, Record] = {}
        self._by_id: dict[str, Record] = {}
        self._timers: list[Record] = []
        self._gone: set[str] = set()
        self._checkpoints: dict[str | None, int] = {}
        self._listeners: dict[str, list[str | None]] = defaultdict(list)
        for name in self._log.stream_names("agent:", _MOST_AGENTS):
            if last := self._log.last_readable(name):
                event = last.expect(builtin.AgentAdvanced)
                self._checkpoints[last.agent] = event.position
                if last.agent in agents or now - last.time < _RETIRED_AFTER:
                    for kind in event.triggers or ():
                        self._listeners[kind].append(last.agent)

    def add_runs(self, runs: Sequence[str]) -> None:
        """Those of them that can go, given in the order of the log."""
        self._load(runs)
        for run in runs:
            own = self._streams[run]
            if own and run not in self._gone and run not in self.held:
                family = self._family(own[0].cause or "")
                if not self._is_old(family.get(run, own)):
                    continue
                trigger = self._event(own[0].cause or "")
                if reason := self._why_held(family, trigger):
                    self.held |= {it: reason for it, its in family.items() if self._is_old(its)}
                else:
                    self._add_family(family, trigger)
        while self._timers:
            self._add_timers()

    def add_bookkeeping(self, after: int, through: int) -> None:
        """Charges that a later total has replaced, and what embedding has consumed."""
        types, lengths = [kind.__wire_name__ for kind in _BOOKKEEPING], dict[str, int]()
        while page := self._log.read(after, through, types):
            after = page[-1].position
            for record in page:
                if (
                    record.run
                    or not record.payload
                    or self._is_needed(record)
                    or record.time > self._before
                ):
                    continue
                event = record.event
                if isinstance(event, builtin.BudgetCharged) and not (
                    event.is_per_run and event.run in self._gone
                ):
                    if record.stream not in lengths:
                        lengths[record.stream] = (self._log.last(record.stream) or record).seq
                    if record.seq == lengths[record.stream]:
                        continue
                self._add([record])

    def add_attachments(self) -> None:
        self._add(self._lookup.attachments_only_of(self.records.values()))

    def records_of(self, run: str) -> list[Record]:
        return self._streams[run]

    # Reading ahead

    def _load(self, runs: Iterable[str]) -> None:
        if not (new := [run for run in runs if run not in self._streams]):
            return
        self._streams |= {run: [] for run in new}
        records = sorted(
            self._lookup.of_runs(new), key=lambda r: (not r.stream.startswith(RUN), r.position)
        )
        for record in records:
            self._streams[run_of(record) or ""].append(record)
            self._at[record.position] = record
        causes = {own[0].cause or "" for run in new if (own := self._streams[run])}
        published = [locate(cause)[0] for cause in causes if locate(cause)[0].startswith(PUBLISHED)]
        self._by_id |= {record.id: record for record in (*records, *self._log.streams(published))}
        effects = self._lookup.positions(
            ("cause", it) for it in (*causes, *(r.id for r in records))
        )
        self._at |= {r.position: r for r in self._log.at(list(effects.difference(self._at)))}
        self._lookup.positions(("board", run) for run in new)

    def _event(self, event_id: str) -> Record | None:
        return self._by_id.get(event_id) or self._log.get(event_id)

    def _effects(self, event_id: str) -> list[Record]:
        """The events that name it as their cause, but for those that go."""
        positions = self._lookup.positions([("cause", event_id)]).difference(self.records)
        if unread := positions.difference(self._at):  # `- keys()` would go through all of them
            self._at |= {record.position: record for record in self._log.at(list(unread))}
        return [self._at[position] for position in sorted(positions) if position in self._at]

    def _woken_by(self, event_id: str) -> list[str]:
        return [it.run or "" for it in self._effects(event_id) if it.is_a(builtin.RunStarted)]

    def _family(self, trigger: str) -> dict[str, list[Record]]:
        family, runs = dict[str, list[Record]](), self._woken_by(trigger)
        while runs:
            self._load(runs)
            family |= {run: self._streams[run] for run in runs}
            inner = (r for run in runs for r in family[run] if r.to or r.type in STEPS)
            runs = [run for record in inner for run in self._woken_by(record.id)]
        return family

    # Whether a family can go

    def _is_old(self, records: Sequence[Record]) -> bool:
        own = [record for record in records if record.stream.startswith(RUN)]
        has_ended = bool(own) and own[-1].is_a(builtin.RunEnded)
        return has_ended and max(record.time for record in records) <= self._before

    def _why_held(self, family: dict[str, list[Record]], trigger: Record | None) -> str | None:
        records = [record for own in family.values() for record in own]
        source = trigger.run if trigger else None
        if not all(map(self._is_old, family.values())) or (source and self._is_whole(source)):
            return _IN_USE
        for record in records:
            is_structure = record.type in STEPS or record.is_a((builtin.RunStarted, *USES))
            if is_structure and self._is_needed(record):
                return "for a projection that is built from their steps"
            if record.damaged and self._log.is_unsound(record.position):
                return "because they are damaged"
        for record in filter(None, [trigger, *records]):
            listeners = (
                self._listeners.get(record.type, ()) if record.payload and not record.fork else ()
            )
            for agent in (it for it in listeners if record.to in (None, it)):
                has_run = any(it.agent == agent for it in self._effects(record.id))
                if record.position > self._checkpoints[agent] and not has_run:
                    return f"until {agent} has read their events"
        staying = [record for run in family for record in self._leftovers(run, family)]
        staying += [trigger] if trigger and self._stays(trigger, family, staying) else []
        for record in (it for it in staying if it.payload):  # or it would start its runs again
            for first in self._effects(record.id):
                is_ours = first.is_a(builtin.RunStarted) and first.run in family
                if is_ours and record.position > self._checkpoints.get(first.agent, 0):
                    return f"until {first.agent} has recorded its progress"
        return None

    def _is_whole(self, run: str) -> bool:
        return run not in self._gone and bool(self._log.first(RUN + run))

    def _is_needed(self, record: Record) -> bool:
        return record.payload is not None and (self._needed is None or record.type in self._needed)

    # What stays of it

    def _lasting(self, run: str) -> list[Record]:
        """Its events that memory, conversations, the board or a user's projection need."""
        own = [record for record in self._streams[run] if record.payload]
        has_taught = any(r.stream.startswith(FEEDBACK) and _bears_on_memory(r) for r in own)
        found = [
            record
            for record in own
            if _bears_on_memory(record)
            or record.type in _BOARD
            or self._is_needed(record)
            or (has_taught and record.stream.startswith(FEEDBACK))
        ]
        if has_taught or self._lookup.positions([("board", run)]):
            found += (record for record in self._streams[run] if record.is_a(_ENDINGS))
        return found + [record for record in own if found and record.is_a(builtin.RunRetried)]

    def _leftovers(self, run: str, family: Collection[str]) -> list[Record]:
        """Those, its timers, and the events that lead to anything that stays."""

        def is_awaited(record: Record) -> bool:
            woken = {it.run or "" for it in self._effects(record.id) if it.stream.startswith(RUN)}
            return any(it not in family or self._leftovers(it, family) for it in woken)

        own = self._streams[run]
        return [*self._lasting(run), *(r for r in own if r.is_a(_TIMERS) or is_awaited(r))]

    def _stays_for_good(self, trigger: Record) -> bool:
        if trigger.run:
            return trigger.position in {r.position for r in self._lasting_of(trigger.run)}
        return self._is_needed(trigger) or not trigger.stream.startswith((PUBLISHED, "fired:"))

    def _lasting_of(self, run: str) -> list[Record]:
        self._load([run])
        return self._lasting(run)

    def _stays(self, trigger: Record, family: Collection[str], left: list[Record]) -> bool:
        """It shows `forget` whose their remains are, and keeps their ids from being used again."""
        if self._stays_for_good(trigger) or trigger.is_a((*_TIMERS, builtin.TimerFired)):
            return True
        if trigger.stream.startswith("fired:"):  # or each run that sets a timer would leave one
            left = [record for record in left if not record.is_a(_TIMERS)]
        return bool(left) or any(it.run not in family for it in self._effects(trigger.id))

    def _add_family(self, family: dict[str, list[Record]], trigger: Record | None) -> None:
        leftovers = {run: self._leftovers(run, family) for run in family}
        stays = trigger is not None and self._stays(trigger, family, [*chain(*leftovers.values())])
        lasting = {run: self._lasting(run) for run in family}
        is_lasting = any(lasting.values()) or (trigger and self._stays_for_good(trigger))
        for run, own in family.items():
            left, has_owner = leftovers[run], own[0].key or own[0].tenant
            if stays and has_owner and not lasting[run] and (is_lasting or not left):
                left += (record for record in own if record.is_a(builtin.RunEnded))  # for its owner
            self._add(set(own).difference(left))
            self._timers += (record for record in own if record.is_a(_TIMERS))
            self.runs.append(own[0])
            self._gone.add(run)
        if trigger and not stays:
            self._add_leftover(trigger)

    def _add_leftover(self, record: Record) -> None:
        """With its causes, as far as they had stayed only for it."""
        while True:
            self._add([record])
            cause = self._event(record.cause) if record.cause else None
            if cause and cause.is_a(_TIMERS):
                self._timers.append(cause)
                return
            if not cause or self._effects(cause.id) or self._stays_for_good(cause):
                return
            if cause.run and self._is_whole(cause.run):
                return
            record = cause

    def _add(self, records: Iterable[Record]) -> None:
        self.records |= {record.position: record for record in records}

    # Timers

    def _add_timers(self) -> None:
        """A name's events go from the first on, since each undoes the one before."""
        found, self._timers = self._timers, []
        names = list({timer_name(record) for record in found if record.payload})
        rows = self._lookup.query(lambda db: rows_at(db, timers.c.name, names)) if names else ()
        live, stopped = {row.position for row in rows}, set[str]()
        erased = {record.position: record for record in found if not record.payload}
        for record in [*self._lookup.records(("timer", name) for name in names), *erased.values()]:
            if record.position in self.records:
                continue
            firings = self._log.stream(fired_stream(record.id))
            left = Counter(
                r.is_a(builtin.TimerFired) for r in firings if r.position not in self.records
            )
            is_over = (
                record.position not in live and not left[False] and record.time <= self._before
            )
            is_over &= not (self._is_needed(record) or (record.run and self._is_whole(record.run)))
            is_over &= not (
                record.payload and timer_name(record) in stopped
            ) and not self._woken_by(record.id)
            self._add(self._spent(firings))
            if is_over and all(firing.position in self.records for firing in firings):
                self._add_leftover(record)
            else:
                stopped.add(timer_name(record))
                # Its last firing says when the next is due, and numbers it.
                for last in [r for r in firings if r.is_a(builtin.TimerFired)][-1:]:
                    self.records.pop(last.position, None)

    def _spent(self, firings: Sequence[Record]) -> Iterator[Record]:
        """The `TimerFired` events whose published events are gone."""
        left = {record.seq for record in firings if record.position not in self.records}
        for record in firings:
            is_alone = record.is_a(builtin.TimerFired) and record.seq + 1 not in left
            if is_alone and not (self._is_needed(record) or self._woken_by(record.id)):
                yield record


def _bears_on_memory(record: Record) -> bool:
    if record.is_a((builtin.OutcomeRecorded, builtin.FeedbackGiven)):
        data = record.data or {}
        is_failure = data.get("situation") and not data.get("succeeded")
        return bool(is_failure or data.get("strengthens") or data.get("weakens"))
    return record.is_a(_MEMORY)
