"""One model's turn at a call: its retries and continuations, and what they consume."""

import asyncio
import random
from dataclasses import replace
from typing import Any

from ampere.bus.events import builtin
from ampere.bus.events.builtin import Amount
from ampere.bus.events.messages import Usage
from ampere.errors import ModelError, describe
from ampere.limits import Limits
from ampere.plugins.permissions.gate import Denied
from ampere.relay.calls import replies
from ampere.relay.calls.admission import Admission, Permit, amount_of, usage_of, within
from ampere.relay.calls.call_log import CallLog
from ampere.relay.model import (
    BilledError,
    Caller,
    Model,
    ModelReply,
    ModelRequest,
    PieceKind,
    Unbilled,
    reply_limit,
)
from ampere.relay.providers.registry import Providers
from ampere.relay.router import Choice

_RETRIED = ("unavailable", "rate_limited")
_FIRST_PAUSE_SECONDS = 0.5
_MOST_CONTINUATIONS = 10
_LONGEST_PARTIAL = 1_000_000
_TURNED_AWAY = Amount(calls=1)  # a provider bills nothing for it


class Attempt:
    def __init__(
        self,
        providers: Providers,
        admission: Admission,
        limits: Limits,
        log: CallLog,
        choice: Choice,
        request: ModelRequest,
        caller: Caller,
        tried: int = 0,
    ) -> None:
        self.choice = choice
        self.tried = tried  # requests since the last reply, under earlier reservations too
        self.usage: Usage | None = None  # billed, and on no event yet
        self.needs_another_reservation = False
        self._providers = providers
        self._admission = admission
        self._limits = limits
        self._log = log
        self._request = request
        self._caller = caller
        self._paused: ModelReply | None = None
        self._draft = replies.Draft()
        self._permit: Permit | None = None
        self._used: Amount | None = Amount()  # under the permit; `None` if nobody knows

    async def admit(self) -> Permit:
        """Raises `Denied`. Call `release` afterwards, whatever happens."""
        self.release()
        request, flush = self._next_request(), self._log.flush
        self._permit = await self._admission.open(self.choice, request, self._caller, flush)
        return self._permit

    def release(self) -> None:
        if self._permit:
            self._admission.close(self._permit, self._used)
        self._permit, self._used = None, Amount()

    async def answer(self) -> ModelReply:
        """A whole reply, within the deadline. Raises `ModelError`, or `Denied`."""
        # The commit of the call's start brought in every earlier revocation, from any process.
        self._admission.check(self._request.agent, self.choice.name)
        model = await self._providers.ready(self.choice.model, self._request.settings)
        seconds = self._limits.model_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                reply = replies.tidy(await self._turn(model, deadline.when() or 0), self._request)
            if reply.finish != "refusal":  # whose words are no part of an answer
                self._draft = replies.Draft(reply)
            may_be_cut = reply_limit(self.choice.settings) is not None
            replies.check_whole(reply, self._request, may_be_cut=may_be_cut)
        except Denied:
            raise
        except Exception as error:
            late = ModelError(
                f"no reply within {seconds:g} s (Limits.model_seconds)", code="timeout"
            )
            # Not chained: a provider's own error may hold a key.
            raise self._providers.failure(
                self.choice.name, late if deadline.expired() else error
            ) from None
        return reply

    def take_loss(self) -> dict[str, Any]:
        """What a failure had written and cost, as fields of the event that says so."""
        partial, usage = self._draft.so_far().text[:_LONGEST_PARTIAL], self.usage
        self._draft, self.usage = replies.Draft(), None
        return {"partial": partial or None, "usage": usage, "model": usage and self.choice.name}

    def _next_request(self) -> ModelRequest:
        if self._paused is None:
            return self._request
        return replace(self._request, messages=[*self._request.messages, self._paused.message])

    async def _turn(self, model: Model, deadline: float) -> ModelReply:
        """A provider may pause a long turn of its own tools, and go on when it is sent back."""
        for _ in range(_MOST_CONTINUATIONS):
            if self._paused:
                await self.admit()
            reply = await self._with_retries(model, deadline)
            reply = replies.continued(self._paused, reply) if self._paused else reply
            if reply.finish != "paused":
                return reply
            self._paused, self.tried = reply, 0
        raise ModelError(f"it paused its turn {_MOST_CONTINUATIONS} times", code="cut_off")

    async def _with_retries(self, model: Model, deadline: float) -> ModelReply:
        assert self._permit
        request = within(self._permit, self._next_request())
        errors: dict[str, None] = {}
        while True:
            tried = self.tried = self.tried + 1
            self._draft = replies.Draft(self._paused)
            try:
                return await self._send(model, request)
            except ModelError as error:
                if error.code not in _RETRIED:
                    raise
                errors[str(error)], pause = None, error.retry_after
                if pause is None:
                    pause = _FIRST_PAUSE_SECONDS * 2 ** (tried - 1) * random.uniform(0.5, 1)
                too_late = asyncio.get_running_loop().time() + pause >= deadline
                if tried > self._limits.model_retries or too_late:
                    count = f" ({tried} attempts)" if tried > 1 else ""
                    raise ModelError("; ".join(errors) + count, code=error.code) from None
                if self._permit.reservation and self._used != _TURNED_AWAY:
                    await asyncio.sleep(pause)
                    self.needs_another_reservation = True  # this one has been spent
                    raise
                self._log.append(builtin.ModelRetried(error=describe(error), **self.take_loss()))
                self._log.flush()
            await asyncio.sleep(pause)

    async def _send(self, model: Model, request: ModelRequest) -> ModelReply:
        """One request, and what it consumed, however it ends."""
        try:
            with self._log.within():
                reply = await model.complete(request, self._show if self._log.is_watched else None)
        except BaseException as error:
            if isinstance(error, BilledError) and error.received:
                self._bill(usage_of(error.received, self.choice), None)
            elif isinstance(error, BilledError | asyncio.CancelledError) or self._draft.has_begun:
                # A user's own model passes for free only until its reply names a cost.
                is_priced = isinstance(self.choice.model, str | Unbilled)
                is_free = is_priced and self.choice.info.cost(1, 1) == 0
                self._bill(Usage(cost=0.0 if is_free else None), None)
            elif self._used is not None:
                self._used = _TURNED_AWAY
            raise
        usage = usage_of(reply, self.choice)
        self._bill(usage, amount_of(usage))
        return reply

    def _bill(self, usage: Usage, used: Amount | None) -> None:
        self.usage = self.usage + usage if self.usage else usage
        self._used = used

    def _show(self, piece: str, kind: PieceKind = "text", /) -> None:
        self._draft.add(piece, kind)
        so_far = self._draft.so_far()
        if so_far.text or so_far.thinking:
            self._log.show(so_far)
