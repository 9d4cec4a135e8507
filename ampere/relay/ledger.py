"""Keeps the budgets' accounts. The most a call could consume is charged before it is made.

Each account is a stream whose last event holds its total. An append names its version, so no two
processes can spend the same remainder, and a call that dies keeps its whole charge.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace

from ampere.bus.attachment import Mentioned
from ampere.bus.builtin import Amount, BudgetCharged, PermissionDenied
from ampere.bus.bus import Bus
from ampere.bus.record import Record
from ampere.errors import ConflictError
from ampere.plugins.gate import Denied
from ampere.projections.projector import Projector
from ampere.projections.spend import Spending, read_spend
from ampere.relay.budgets import Budget, account_of, covers, period_of
from ampere.relay.catalogue import ModelInfo

logger = logging.getLogger("ampere")


@dataclass(eq=False)
class Hold:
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
    amount: Amount = field(default_factory=Amount)
    accounts: dict[str, Budget] = field(default_factory=dict)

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
        self._claims: dict[Hold, asyncio.Future[None]] = {}
        self._settlements: list[tuple[Hold, Amount]] = []
        self._in_flight: set[Hold] = set()
        self._reconciled: set[str] = set()
        self._changed = False
        self._keeper: asyncio.Task[None] | None = None

    async def reserve(self, hold: Hold) -> None:
        """Raises `Denied`. If only this process's calls in flight are in the way, wait for them."""
        granted = self._claims[hold] = asyncio.get_running_loop().create_future()
        self._wake()
        try:
            await granted
        except asyncio.CancelledError:
            if hold in self._in_flight and not granted.cancelled():  # else `_deliver` does it
                self.settle(hold, Amount())
            raise
        finally:
            del self._claims[hold]

    def settle(self, hold: Hold, used: Amount) -> None:
        self._settlements.append((hold, used))
        self._wake()

    def reconcile(self) -> None:
        """Check each account against what was really spent, when it is next used."""
        self._reconciled = set()  # a new one, so that a commit under way cannot add to it

    async def drain(self) -> None:
        if self._keeper:
            await asyncio.wait([self._keeper])

    async def used(self, budget: Budget) -> Amount:
        """What is charged to a budget in its present period."""
        name = account_of(budget, None, self._bus.now())
        return (await self._open({name: budget}))[name].total

    def _wake(self) -> None:
        self._changed = True
        self._keeper = self._keeper or asyncio.create_task(self._keep_books())

    async def _keep_books(self) -> None:
        """Whatever comes together is decided in order, and shares one commit."""
        while self._changed:
            self._changed = False
            claims = {hold: granted for hold, granted in self._claims.items() if not granted.done()}
            settlements, self._settlements = self._settlements, []
            try:
                await self._post(claims, settlements)
            except ConflictError:
                self._settlements[:0], self._changed = settlements, True
            except Exception as error:
                self._in_flight -= {hold for hold, _ in settlements}
                waiting = [granted for granted in claims.values() if not granted.done()]
                for granted in waiting:
                    granted.set_exception(error)
                if not waiting:
                    logger.error("%s", error)
        self._keeper = None

    async def _post(
        self, claims: dict[Hold, asyncio.Future[None]], settlements: list[tuple[Hold, Amount]]
    ) -> None:
        now, settled = self._bus.now(), {hold for hold, _ in settlements}
        for hold in claims:
            hold.accounts = {account_of(b, run, now): b for b, run in hold.budgets}
        budgets = {name: b for hold in (*claims, *settled) for name, b in hold.accounts.items()}
        of_runs = {name for name, budget in budgets.items() if budget.per == "run"}
        reconciled, accounts = self._reconciled, await self._open(budgets)
        records = [
            record
            for hold, used in settlements
            if used != hold.amount
            for record in self._charge(hold, used - hold.amount, accounts)
        ]
        returnable: dict[str, Amount] = defaultdict(Amount)
        _count(returnable, self._in_flight - settled)
        verdicts: dict[Hold, Denied | None] = {}
        for hold in claims:
            totals = [
                (budget, accounts[name].total, returnable[name])
                for budget, run in hold.budgets
                for name in [account_of(budget, run, now)]
            ]
            try:
                output = min(_affordable(hold, b, total - held) for b, total, held in totals)
            except Denied as denied:
                verdicts[hold] = denied
                continue
            hold.amount = hold.costing(output)
            if all(_fits(budget, total + hold.amount) for budget, total, _ in totals):
                records += self._charge(hold, hold.amount, accounts)
                _count(returnable, [hold])
                verdicts[hold] = None
        if records:
            await self._bus.commit(records)
        reconciled.update(r.stream for r in records if r.stream not in of_runs)
        self._in_flight -= settled
        for hold, verdict in verdicts.items():
            self._deliver(hold, claims[hold], verdict)

    def _deliver(self, hold: Hold, granted: asyncio.Future[None], verdict: Denied | None) -> None:
        if verdict is None:
            hold.output_tokens = (hold.amount.tokens - hold.input_tokens) // hold.replies
            self._in_flight.add(hold)
            if granted.done():  # its run was cancelled during the commit
                self.settle(hold, Amount())
            else:
                granted.set_result(None)
        elif not granted.done():
            granted.set_exception(verdict)

    def _charge(self, hold: Hold, change: Amount, accounts: dict[str, _Account]) -> list[Record]:
        records = []
        for name, budget in hold.accounts.items():
            account = accounts[name]
            account.seq, account.total = account.seq + 1, account.total + change
            event = BudgetCharged(
                budget=str(budget), run=hold.run, change=change, total=account.total
            )
            place = name, account.seq, self._bus.now()
            records.append(self._bus.codec.record(event, *place, Mentioned(), agent=hold.agent))
        return records

    async def _open(self, budgets: dict[str, Budget]) -> dict[str, _Account]:
        found = await asyncio.to_thread(lambda: [*map(self._bus.log.last, budgets)])
        accounts = {}
        for (name, budget), last in zip(budgets.items(), found, strict=True):
            total = last.expect(BudgetCharged).total if last else Amount()
            if budget.per != "run" and (last is None or name not in self._reconciled):
                # The period may hold calls that were made while this budget was not in force.
                total = Amount(*map(max, astuple(total), astuple(await self._spent(budget))))
            accounts[name] = _Account(last.seq if last else 0, total)
        return accounts

    async def _spent(self, budget: Budget) -> Amount:
        await self._bus.refresh()  # for replies that are on their way to the log
        since = period_of(budget, self._bus.now())
        rows = await self._projector.read(lambda db: read_spend(db, since), Spending)
        spent = (
            Amount(row.calls, row.input_tokens + row.output_tokens, row.dollars)
            for row in rows
            if covers(budget, row.agent, row.model)
        )
        return sum(spent, Amount())


def _count(returnable: dict[str, Amount], holds: Iterable[Hold]) -> None:
    """A call in flight may give back its tokens and dollars, but it stays a call."""
    for hold in holds:
        for name in hold.accounts:
            returnable[name] += replace(hold.amount, calls=0)


def _fits(budget: Budget, total: Amount) -> bool:
    caps = budget.calls, budget.tokens, budget.dollars
    used = total.calls, total.tokens, total.dollars
    return all(cap is None or amount <= cap for cap, amount in zip(caps, used, strict=True))


def _affordable(hold: Hold, budget: Budget, used: Amount) -> int:
    """The most output that the budget could pay for."""
    least = hold.costing(hold.least_output)
    if budget.dollars is not None and not (hold.info.is_priced or budget.allow_unpriced):
        why = f"{hold.model} has no known price: give it one, or set allow_unpriced"
        detail = f"it has a budget of {budget}, and {why}"
        raise Denied(PermissionDenied(target=hold.agent, reason="error", detail=detail))
    if not _fits(budget, used + least):
        detail = f"it has {budget}; {used} are used, and a call may take {least}"
        raise Denied(PermissionDenied(target=hold.agent, reason="budget", detail=detail))
    most = hold.output_tokens
    if budget.tokens is not None:
        most = min(most, (budget.tokens - used.tokens - hold.input_tokens) // hold.replies)
    if budget.dollars is not None and (each := hold.info.cost(0, hold.replies)):
        spare = budget.dollars - (used + least).dollars
        most = min(most, hold.least_output + max(0, math.floor(spare / each) - 1))
    return most
