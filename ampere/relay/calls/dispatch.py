"""One call going down its chain of models, until one gives a whole reply."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ampere.bus.events import builtin
from ampere.bus.events.messages import Usage
from ampere.bus.events.trims import Trim
from ampere.errors import AmpereError, LimitError, ModelError, UsageError
from ampere.limits import Limits
from ampere.plugins.permissions.gate import Denied
from ampere.relay import trimming
from ampere.relay.calls.admission import Admission
from ampere.relay.calls.attempt import Attempt
from ampere.relay.calls.call_log import CallLog
from ampere.relay.model import Caller, ModelReply
from ampere.relay.providers.registry import Providers
from ampere.relay.router import Choice

FALLBACK = ", fallback from "  # in a call's route
_MOST_HALVINGS = 4


class Dispatch:
    """Each model that is tried has its own start and end events, under the one call id."""

    def __init__(
        self,
        providers: Providers,
        admission: Admission,
        limits: Limits,
        fitter: trimming.Fitter,
        log: CallLog,
    ) -> None:
        self._providers = providers
        self._admission = admission
        self._limits = limits
        self._fitter = fitter
        self._log = log
        self._started: Attempt | None = None  # it stays open until the next one is admitted
        self._failures: dict[str, AmpereError] = {}

    async def run(self, choices: Sequence[Choice], caller: Caller) -> ModelReply:
        queue = deque((choice, choice.info.context_tokens, 0, 0) for choice in choices)
        too_long: set[tuple[str, Trim | None]] = set()
        while queue:
            choice, room, halvings, tried = queue.popleft()
            request, trim = await self._fitter.fit(choice.name, room)
            if (choice.name, trim) in too_long:
                continue
            if choice.settings is not request.settings:
                request = replace(request, settings=choice.settings)
            services = self._providers, self._admission, self._limits, self._log
            attempt = Attempt(*services, choice, request, caller, tried)
            try:
                return await self._make(attempt, trim)
            except Denied as denied:
                self._log.append(denied.denial)
                self._failures[choice.name] = denied
            except (ModelError, LimitError, UsageError) as error:
                self._failures[choice.name] = error
                if error.code == "too_long" and halvings < _MOST_HALVINGS:
                    too_long.add((choice.name, trim))
                    queue.appendleft((choice, trimming.estimate(request) // 2, halvings + 1, tried))
                elif error.code == "rejected" and self._fitter.simplify():
                    queue.appendleft((choice, room, halvings, tried))
                elif attempt.needs_another_reservation:
                    queue.appendleft((choice, room, halvings, attempt.tried))
        failure = _overall(list(self._failures.values()))
        if self._started:
            await self._log.give_up(_failed(self._started, failure))
        raise failure

    async def _make(self, attempt: Attempt, trim: Trim | None) -> ModelReply:
        choice = attempt.choice
        passed = [name for name in self._failures if name != choice.name]
        try:
            permit = await attempt.admit()
            self._log.check_running()
            if earlier := self._started:
                failure = self._failures[earlier.choice.name]
                self._log.append(_failed(earlier, failure, passed_on=True))
            self._started = None
            self._log.append_start(
                model=choice.name,
                route=choice.reason + f"{FALLBACK}{', '.join(passed)}" * bool(passed),
                trim=trim,
                reserved=permit.reservation.amount if permit.reservation else None,
                queued=permit.queued,
            )
            self._started = attempt
            await self._log.commit()
            reply = await attempt.answer()
            replied = builtin.ModelReplied(
                model=choice.name,
                message=reply.message,
                usage=attempt.usage or Usage(),
                finish=reply.finish,
                thinking=reply.thinking or None,
                searches=tuple(reply.searches) or None,
                citations=tuple(reply.citations) or None,
            )
            self._log.append(replied)
            return reply
        except asyncio.CancelledError:
            if self._started:
                loss = self._started.take_loss()
                self._log.append(builtin.ModelFailed(error="interrupted", interrupted=True, **loss))
            raise
        finally:
            attempt.release()


def _failed(attempt: Attempt, error: AmpereError, **how: Any) -> builtin.ModelFailed:
    return builtin.ModelFailed(error=str(error), code=_code(error), **how, **attempt.take_loss())


def _code(error: AmpereError) -> str:
    if isinstance(error, Denied):
        return "over_budget" if error.denial.reason == "budget" else "denied"
    return error.code


def _overall(failures: list[AmpereError]) -> ModelError:
    """It has the last failure's code. "setup" is for when no model that was tried could be used."""
    codes = [_code(failure) for failure in failures]
    tried = {failure.code for failure in failures if not isinstance(failure, Denied)}
    code = "setup" if tried == {"setup"} else next(c for c in reversed(codes) if c != "setup")
    return ModelError("; ".join(dict.fromkeys(map(str, failures))), code=code)
