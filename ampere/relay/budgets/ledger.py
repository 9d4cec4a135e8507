"""Keeps the budgets' accounts. The most a call could consume is charged before it is made.

Each account is a stream whose last event holds its total. An append names its version, so no two
processes can spend the same remainder, and a call that dies keeps its whole charge.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import Amount, BudgetCharged, PermissionDenied
from ampere.errors import ConflictError
from ampere.plugins.permissions.gate import Denied
from ampere.projections.projector import Projector
from ampere.projections.spend import Spending, read_spend
from ampere.relay.budgets.budget import UNPRICED, Budget, account_of, covers, period_of
from ampere.relay.catalogue import ModelInfo

logger = logging.getLogger("ampere")


@dataclass(eq=False)
class Reservation:
    """One call's claim on its budgets. Granting it may lower `output_tokens` to `least_output`."""

    budgets: Sequence[tuple[Budget, str | None]]  # each with the run that it counts for
    agent: str
    model: str
    run: str | None
    info: ModelInfo
    input_tokens: int
    output_tokens: int
    least_output: int
    replies: int  # that the request asks for, each of `output_tokens`
    fees: float
    tenant: str | None = None
    key: str | None = None
    is_spent: bool = False  # then `amount` is charged, whatever the caps
    amount: Amount = field(default_factory=Amount)
    accounts: dict[str, Budget] = field(default_factory=dict)

    def account(self, budget: Budget, run: str | None, now: datetime) -> str:
        return account_of(budget, run, now, self.tenant, self.key)

    def costing(self, output_tokens: int) -> Amount:
        tokens = self.input_tokens, output_tokens * self.replies
        return Amount(1, sum(tokens), (self.info.cost(*tokens) or 0.0) + self.fees)


@dataclass
class _Account:
    seq: int
    total: Amount


class Ledger:
    def __init__(self, bus: Bus, projector: Projector) -> None:
        self._bus = bus
        self._projector = projector
        self._claims: dict[Reservation, asyncio.Future[None]] = {}
        self._settlements: list[tuple[Reservation, Amount]] = []
        self._in_flight: set[Reservation] = set()
        self._reconciled: set[str] = set()
        self._by_tenant: dict[Budget, tuple[str, dict[str | None, Amount]]] = {}  # with its period
        self._changed = False
        self._task: asyncio.Task[None] | None = None

    async def reserve(self, reservation: Reservation) -> None:
        """Raises `Denied`. If only this process's calls in flight are in the way, wait for them."""
        granted = self._claims[reservation] = asyncio.get_running_loop().create_future()
        self._wake()
        try:
            await granted
        except asyncio.CancelledError:
            if (
                reservation in self._in_flight and not granted.cancelled()
            ):  # else `_deliver` does it
                self.settle(reservation, Amount())
            raise
        finally:
            del self._claims[reservation]

    def settle(self, reservation: Reservation, used: Amount) -> None:
        self._settlements.append((reservation, used))
        self._wake()

    def reconcile(self) -> None:
        """Check each account against what was really spent, when it is next used."""
        self._reconciled = set()  # a new one, so that a commit under way cannot add to it
        self._by_tenant = {}

    async def drain(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def used(self, budget: Budget, tenant: str | None) -> Amount:
        """What is charged to a budget in its present period."""
        name = account_of(budget, None, self._bus.now(), tenant)
        return (await self._open({name: budget}, {name: tenant}))[name].total

    def _wake(self) -> None:
        self._changed = True
        self._task = self._task or asyncio.create_task(self._process())

    async def _process(self) -> None:
        """Whatever comes together is decided in order, and shares one commit."""
        while self._changed:
            self._changed = False
            claims = {
                reservation: granted
                for reservation, granted in self._claims.items()
                if not granted.done()
            }
            settlements, self._settlements = self._settlements, []
            try:
                await self._commit_charges(claims, settlements)
            except ConflictError:
                self._settlements[:0], self._changed = settlements, True
            except Exception as error:
                self._in_flight -= {reservation for reservation, _ in settlements}
                waiting = [granted for granted in claims.values() if not granted.done()]
                for granted in waiting:
                    granted.set_exception(error)
                if not waiting:
                    logger.error("%s", error)
        self._task = None

    async def _commit_charges(
        self,
        claims: dict[Reservation, asyncio.Future[None]],
        settlements: list[tuple[Reservation, Amount]],
    ) -> None:
        now, settled = self._bus.now(), {reservation for reservation, _ in settlements}
        for reservation in claims:
            reservation.accounts = {
                reservation.account(b, run, now): b for b, run in reservation.budgets
            }
        budgets = {
            name: b
            for reservation in (*claims, *settled)
            for name, b in reservation.accounts.items()
        }
        tenants = {name: r.tenant for r in (*claims, *settled) for name in r.accounts}
        many = {name for name, budget in budgets.items() if budget.per == "run" or budget.each}
        reconciled, accounts = self._reconciled, await self._open(budgets, tenants)
        records = [
            record
            for reservation, used in settlements
            if used != reservation.amount
            for record in self._charge(reservation, used - reservation.amount, accounts)
        ]
        returnable: dict[str, Amount] = defaultdict(Amount)
        _count(returnable, self._in_flight - settled)
        verdicts: dict[Reservation, Denied | None] = {}
        for reservation in claims:
            if reservation.is_spent:
                records += self._charge(reservation, reservation.amount, accounts)
                verdicts[reservation] = None
                continue
            totals = [
                (budget, accounts[name].total, returnable[name])
                for budget, run in reservation.budgets
                for name in [reservation.account(budget, run, now)]
            ]
            try:
                output = min(_affordable(reservation, b, total - held) for b, total, held in totals)
            except Denied as denied:
                verdicts[reservation] = denied
                continue
            reservation.amount = reservation.costing(output)
            if all(_fits(budget, total + reservation.amount) for budget, total, _ in totals):
                records += self._charge(reservation, reservation.amount, accounts)
                _count(returnable, [reservation])
                verdicts[reservation] = None
        if records:
            await self._bus.commit(records)
        reconciled.update(r.stream for r in records if r.stream not in many)
        self._in_flight -= settled
        for reservation, verdict in verdicts.items():
            self._deliver(reservation, claims[reservation], verdict)

    def _deliver(
        self, reservation: Reservation, granted: asyncio.Future[None], verdict: Denied | None
    ) -> None:
        if reservation.is_spent:
            if not granted.done():
                granted.set_result(None)
        elif verdict is None:
            reservation.output_tokens = (
                reservation.amount.tokens - reservation.input_tokens
            ) // reservation.replies
            self._in_flight.add(reservation)
            if granted.done():  # its run was cancelled during the commit
                self.settle(reservation, Amount())
            else:
                granted.set_result(None)
        elif not granted.done():
            granted.set_exception(verdict)

    def _charge(
        self, reservation: Reservation, change: Amount, accounts: dict[str, _Account]
    ) -> list[Record]:
        records = []
        for name, budget in reservation.accounts.items():
            account = accounts[name]
            account.seq, account.total = account.seq + 1, account.total + change
            event = BudgetCharged(
                budget=str(budget),
                run=reservation.run,
                change=change,
                total=account.total,
                is_per_run=budget.per == "run" or None,
            )
            place = name, account.seq, self._bus.now()
            records.append(
                self._bus.codec.to_record(event, *place, AttachmentMap(), agent=reservation.agent)
            )
        return records

    async def _open(
        self, budgets: dict[str, Budget], tenants: Mapping[str, str | None]
    ) -> dict[str, _Account]:
        def read(name: str) -> tuple[Record | None, Record | None]:
            last = self._bus.log.last(name)
            return last, self._bus.log.last_readable(name) if last and last.damaged else last

        found, accounts = await asyncio.to_thread(lambda: [*map(read, budgets)]), {}
        for (name, budget), (last, readable) in zip(budgets.items(), found, strict=True):
            total = readable.expect(BudgetCharged).total if readable else Amount()
            is_known = last is not None and last is readable and name in self._reconciled
            # What a forgotten tenant spent has no tenant, and must not be held against others.
            is_counted = budget.each is None or (budget.each == "tenant" and tenants[name])
            if budget.per != "run" and is_counted and not is_known:
                # The period may hold calls that were made while this budget was not in force.
                spent = await self._spent(budget, tenants[name])
                total = Amount(*map(max, _figures(total), _figures(spent)))
            accounts[name] = _Account(last.seq if last else 0, total)
        return accounts

    async def _spent(self, budget: Budget, tenant: str | None) -> Amount:
        """All tenants are read at once, so that a tenant's first call costs nothing extra."""
        since, known = period_of(budget, self._bus.now()), self._by_tenant
        period, spent = known.get(budget, (None, {}))
        if period != since:
            await self._bus.refresh()  # for replies that are on their way to the log
            spent = defaultdict(Amount)
            for row in await self._projector.read(lambda db: read_spend(db, since), Spending):
                if covers(budget, row.agent, row.model):
                    tokens = row.input_tokens + row.output_tokens
                    spent[row.tenant if budget.each else None] += Amount(
                        row.calls, tokens, row.dollars
                    )
            known |= {budget: (since, spent)} if budget.each else {}
        return spent.get(tenant if budget.each else None, Amount())


def _figures(amount: Amount) -> tuple[Any, ...]:
    return amount.calls, amount.tokens, amount.dollars


def _count(returnable: dict[str, Amount], reservations: Iterable[Reservation]) -> None:
    """A call in flight may give back its tokens and dollars, but it stays a call."""
    for reservation in reservations:
        for name in reservation.accounts:
            returnable[name] += replace(reservation.amount, calls=0)


def _fits(budget: Budget, total: Amount) -> bool:
    caps = budget.calls, budget.tokens, budget.dollars
    used = total.calls, total.tokens, total.dollars
    return all(cap is None or amount <= cap for cap, amount in zip(caps, used, strict=True))


def _affordable(reservation: Reservation, budget: Budget, used: Amount) -> int:
    """The most output that the budget could pay for."""
    least = reservation.costing(reservation.least_output)
    if budget.dollars is not None and not (reservation.info.is_priced or budget.allow_unpriced):
        why = f"{reservation.model} {UNPRICED}"
        detail = f"it has a budget of {budget}, and {why}"
        raise Denied(PermissionDenied(target=reservation.agent, reason="error", detail=detail))
    if not _fits(budget, used + least):
        detail = f"it has {budget}; {used} are used, and a call may take {least}"
        raise Denied(PermissionDenied(target=reservation.agent, reason="budget", detail=detail))
    most = reservation.output_tokens
    if budget.tokens is not None:
        most = min(
            most, (budget.tokens - used.tokens - reservation.input_tokens) // reservation.replies
        )
    if budget.dollars is not None and (each := reservation.info.cost(0, reservation.replies)):
        spare = budget.dollars - (used + least).dollars
        most = min(most, reservation.least_output + max(0, math.floor(spare / each) - 1))
    return most
