"""One model call going live: down its chain of models, until one replies."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ampere.bus import builtin
from ampere.bus.builtin import Amount
from ampere.bus.messages import Trim
from ampere.errors import LimitError, ModelError, UsageError, storable
from ampere.journal.pen import Pen
from ampere.journal.signals import Hindered
from ampere.plugins.gate import Denied
from ampere.propel.world import World
from ampere.relay import trimming
from ampere.relay.admission import Permit, amount_of, reply_limit, usage_of
from ampere.relay.model import LateError, ModelRequest, SetupError, TooLongError
from ampere.relay.router import Choice

_MOST_HALVINGS = 4
_LONGEST_PARTIAL = 1_000_000


class Dispatch:
    """Each model that is tried has its own announcement and ending, under the one call id."""

    def __init__(
        self,
        pen: Pen,
        world: World,
        call: str,
        request: ModelRequest,
        intent: dict[str, Any],
        denials: Sequence[builtin.PermissionDenied],
    ) -> None:
        self._pen = pen
        self._world = world
        self._call = call
        self._request = request
        self._intent = intent
        self._denials = denials
        self._shown = ""
        self._announced: str | None = None  # the model whose announcement is open
        self._is_cut_off = False

    async def run(self, choices: Sequence[Choice], priority: int) -> None:
        """Raises `ModelError` if no model may be called; any other failure is recorded."""
        queue = deque((choice, choice.info.context_tokens, 0) for choice in choices)
        failures: dict[str, str] = {}
        lacks_setup = True
        while queue:
            choice, room, again = queue.popleft()
            if passed := [name for name in failures if name != choice.name]:
                choice = replace(
                    choice, reason=f"{choice.reason}, fallback from {', '.join(passed)}"
                )
            trim = trimming.plan(self._request, room) if room else None
            request = self._request
            if trim or choice.settings is not request.settings:
                messages = trim.apply(request.messages) if trim else request.messages
                request = replace(request, messages=messages, settings=choice.settings)
            try:
                await self._attempt(choice, request, trim, priority, failures)
                return
            except Denied as denied:
                self._pen.write(denied.denial, self._call)
                failures[choice.name] = str(denied)
            except (ModelError, LimitError, UsageError) as error:
                failures[choice.name] = str(error)
                lacks_setup &= isinstance(error, SetupError)
                if isinstance(error, TooLongError) and again < _MOST_HALVINGS:
                    room = trimming.estimate(request) // 2
                    if trimming.plan(self._request, room) != trim:
                        queue.appendleft((choice, room, again + 1))
                elif self._is_cut_off and again < self._world.limits.model_retries:
                    queue.appendleft((choice, room, again + 1))
        why = "; ".join(dict.fromkeys(failures.values()))
        if not self._announced:
            raise ModelError(why)
        if lacks_setup and self._pen.recording.resumes:
            # A key left out of a shell must not end a run that was begun with one.
            self._fail(why, passed_on=True)
            await self._pen.commit()
            raise Hindered(ModelError(why))
        self._fail(why)

    async def _attempt(
        self,
        choice: Choice,
        request: ModelRequest,
        trim: Trim | None,
        priority: int,
        failures: dict[str, str],
    ) -> None:
        pen, admission = self._pen, self._world.admission
        self._is_cut_off = False
        permit = await admission.open(choice, request, priority, pen.flush)
        used: Amount | None = Amount()
        try:
            pen.check_running(self._call)
            if self._announced:
                self._fail(failures[self._announced], passed_on=True)
            request = _within(permit, choice, request)
            self._announce(choice, permit, trim)
            await pen.commit()
            # The commit brought in every earlier revocation, from any process.
            admission.check(request.agent, choice.name)
            used = None
            on_text = self._on_text if pen.has_readers else None
            on_retry = self._stop_if_cut_off if permit.hold else self._on_retry
            try:
                with pen.within(self._call):
                    reply = await self._world.relay.complete(
                        choice.model, request, on_text, on_retry
                    )
            except ModelError as error:
                # A provider charges nothing for a request that it turns away.
                used = None if self._shown or isinstance(error, LateError) else Amount(calls=1)
                raise
            usage = usage_of(reply, choice)
            used = amount_of(usage) if permit.hold or permit.turn else None
            replied = builtin.ModelReplied(
                model=choice.name, message=reply.message, usage=usage, finish=reply.finish
            )
            pen.write(replied, self._call)
        except asyncio.CancelledError:
            if self._announced:
                self._fail("interrupted", interrupted=True)
            raise
        finally:
            pen.end_text(self._call)
            admission.close(permit, used)

    def _announce(self, choice: Choice, permit: Permit, trim: Trim | None) -> None:
        called = builtin.ModelCalled(
            **self._intent,
            model=choice.name,
            route=choice.reason,
            trim=trim,
            reserved=permit.hold.amount if permit.hold else None,
            queued=permit.queued,
        )
        self._pen.write(called, self._call)
        for denial in () if self._announced else self._denials:
            self._pen.write(denial, self._call)
        self._announced = choice.name

    def _fail(self, error: str, **how: bool) -> None:
        partial = self._take_partial()
        self._pen.write(builtin.ModelFailed(error=error, partial=partial, **how), self._call)

    def _take_partial(self) -> str | None:
        shown, self._shown = self._shown, ""
        return shown[:_LONGEST_PARTIAL] or None

    def _on_text(self, piece: str) -> None:
        self._shown += storable(piece)
        self._pen.show_text(self._shown, self._call)

    def _on_retry(self, error: str) -> None:
        partial = self._take_partial()
        self._pen.end_text(self._call)
        self._pen.write(builtin.ModelRetried(error=error, partial=partial), self._call)
        self._pen.flush()

    def _stop_if_cut_off(self, error: str) -> None:
        """A stream that broke has cost something, so another try needs its own reservation."""
        self._is_cut_off = bool(self._shown)
        if self._is_cut_off:
            raise ModelError(error)
        self._on_retry(error)


def _within(permit: Permit, choice: Choice, request: ModelRequest) -> ModelRequest:
    """Hold the reply to what was reserved for it, if a budget depends on its length."""
    hold = permit.hold
    if hold is None or reply_limit(choice) is not None:
        return request
    if not any(
        b.tokens is not None or (b.dollars is not None and hold.amount.dollars)
        for b, _ in hold.budgets
    ):
        return request
    return replace(request, settings={**request.settings, "max_tokens": hold.output_tokens})
