"""What stands between a chosen model and its call: the gate, the provider's limits, the budgets."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ampere.bus.bus import Clock
from ampere.bus.events.builtin import Amount
from ampere.bus.events.messages import Usage
from ampere.limits import Limits
from ampere.plugins.permissions.gate import Denied, gate
from ampere.plugins.permissions.grants import Grants
from ampere.plugins.permissions.kinds import ModelAccess
from ampere.relay import trimming
from ampere.relay.budgets.budget import Budget, covers
from ampere.relay.budgets.ledger import Ledger, Reservation
from ampere.relay.calls.throttle import QueuedCall, Throttle
from ampere.relay.catalogue import ModelInfo
from ampere.relay.config import Config, ProviderLimit
from ampere.relay.model import Caller, ModelReply, ModelRequest, provider_of, reply_limit
from ampere.relay.providers.registry import Providers
from ampere.relay.router import Choice, Router

_SHORTEST_REPLY_TOKENS = 256
_FREE_WATTS_FACTOR = 0.5

_access_to = lru_cache(ModelAccess)


@dataclass(slots=True)
class Permit:
    """Permission to make one call. Give it back to `Admission.close`, whatever happens."""

    config: Config
    flush: Callable[[], None]
    throttle: Throttle | None = None
    turn: QueuedCall | None = None
    reservation: Reservation | None = None
    queued: float | None = None


class Admission:
    def __init__(
        self,
        router: Router,
        providers: Providers,
        ledger: Ledger,
        grants: Grants,
        budgets: Sequence[Budget],
        limits: Limits,
        clock: Clock,
    ) -> None:
        self.ledger = ledger
        self._router = router
        self._providers = providers
        self._config = router.config
        self._grants = grants
        self._agents_budgets = budgets
        self._limits = limits
        self._clock = clock
        self._throttles: dict[str, Throttle] = {}

    @property
    def budgets(self) -> list[Budget]:
        return [*self._router.config.budgets, *self._agents_budgets]

    async def used(self, tenant: str | None) -> list[tuple[Budget, Amount]]:
        """How each budget stands that has one account, or one for this tenant."""
        shown = (None, "tenant") if tenant else (None,)
        budgets = (b for b in self.budgets if b.per != "run" and b.each in shown)
        return [(budget, await self.ledger.used(budget, tenant)) for budget in budgets]

    async def charge(self, model: str, usage: Usage, caller: Caller) -> None:
        if budgets := self._paying(caller, model):
            whose = caller.agent, model, caller.run, ModelInfo()
            spent = Reservation(budgets, *whose, 0, 0, 0, 1, 0, caller.tenant, caller.key, True)
            spent.amount = amount_of(usage)
            await self.ledger.reserve(spent)

    def _paying(self, caller: Caller, model: str) -> list[tuple[Budget, str | None]]:
        """Each budget that covers a call, with the run that it counts for."""
        own = {caller.agent: caller.run}
        runs = {**caller.askers, **own} if caller.run else {}
        return [
            (budget, payer)
            for budget in self.budgets
            if caller.run or budget.each != "key"
            for agent, payer in (runs if budget.per == "run" or caller.isolated else own).items()
            if covers(budget, agent, model)
        ]

    def check(self, agent: str, model: str) -> None:
        if denial := gate(agent, [_access_to(model)], self._grants.of(agent)):
            raise Denied(denial)

    async def open(
        self, choice: Choice, request: ModelRequest, caller: Caller, flush: Callable[[], None]
    ) -> Permit:
        """Raises `Denied`. `flush` starts committing whatever the caller has buffered."""
        self.check(request.agent, choice.name)
        if self._config is not self._router.config:
            self._config = self._router.config
            self.ledger.reconcile()
        permit, provider = Permit(self._config, flush), self._provider_of(choice)
        try:
            if provider:
                flush()
                turn = QueuedCall(caller.agent, caller.priority, trimming.estimate(request))
                await self._take_turn(permit, provider, turn)
            if reservation := await self._reservation_for(choice, request, caller):
                flush()
                await self.ledger.reserve(reservation)
                permit.reservation = reservation
        except BaseException:
            self.close(permit, Amount())
            raise
        return permit

    def close(self, permit: Permit, used: Amount | None) -> None:
        """`None` says that what the call consumed is unknown, so its whole charge stands."""
        if permit.reservation:
            self.ledger.settle(
                permit.reservation, permit.reservation.amount if used is None else used
            )
        if permit.config is not self._router.config:  # its budgets may not have been today's
            permit.flush()
            self.ledger.reconcile()
        if permit.throttle and permit.turn:
            permit.turn.tokens = permit.turn.tokens if used is None else used.tokens
            permit.throttle.finish(permit.turn)

    def _provider_of(self, choice: Choice) -> str | None:
        """The key of its limits: the whole name, or else what comes before the first slash."""
        limited = self._router.config.providers
        names = (choice.name, provider_of(choice.name)) if limited else ()
        return next((name for name in names if name in limited), None)

    async def _take_turn(self, permit: Permit, provider: str, turn: QueuedCall) -> None:
        if provider not in self._throttles:
            self._throttles[provider] = Throttle(
                lambda: self._router.config.providers.get(provider) or ProviderLimit(),
                lambda: self._clock().timestamp(),
            )
        loop = asyncio.get_running_loop()
        arrived = loop.time()
        await self._throttles[provider].wait_for(turn)
        permit.throttle, permit.turn = self._throttles[provider], turn
        permit.queued = round(loop.time() - arrived, 3) or None

    async def _reservation_for(
        self, choice: Choice, request: ModelRequest, caller: Caller
    ) -> Reservation | None:
        if not (budgets := self._paying(caller, choice.name)):
            return None
        most = least = reply_limit(choice.settings)
        if most is None or least is None:
            most = self._limits.budgeted_reply_tokens
            most = min(most, choice.info.output_tokens or most)
            least = min(most, _SHORTEST_REPLY_TOKENS)
        prompt, info = await trimming.upper_bound(request, choice.info.context_tokens), choice.info
        fees, replies = 0.0, choice.settings.get("n") or 1
        if not choice.is_repriced and (listing := self._providers.listing(choice.model)):
            info = listing.dearest(choice.settings, prompt) or info
            fees = listing.most_fees(choice.settings)
        sizes = prompt, most, least, replies
        return Reservation(
            budgets,
            request.agent,
            choice.name,
            caller.run,
            info,
            *sizes,
            fees,
            caller.tenant,
            caller.key,
        )


def within(permit: Permit, request: ModelRequest) -> ModelRequest:
    """Hold the reply to what was reserved for it, if a budget depends on its length."""
    reservation = permit.reservation
    if reservation is None or reply_limit(request.settings) is not None:
        return request
    if not any(
        b.tokens is not None or (b.dollars is not None and reservation.amount.dollars)
        for b, _ in reservation.budgets
    ):
        return request
    return replace(request, settings={**request.settings, "max_tokens": reservation.output_tokens})


def usage_of(reply: ModelReply, choice: Choice) -> Usage:
    tokens = reply.input_tokens, reply.output_tokens
    cost = choice.info.cost(*tokens) if choice.is_repriced else reply.cost
    watts = sum(tokens) / 1000 * (_FREE_WATTS_FACTOR if cost == 0 else 1)
    return Usage(*tokens, cost, watts, reply.cached_tokens, reply.reasoning_tokens)


def amount_of(usage: Usage) -> Amount:
    return Amount(1, usage.input_tokens + usage.output_tokens, usage.cost or 0.0)
