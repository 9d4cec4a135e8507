"""Turns a hosted model's response into a reply, or into an error that says what was billed."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from ampere.bus.events.messages import Message
from ampere.errors import ModelError, describe, storable
from ampere.relay import trimming
from ampere.relay.model import FINAL_ANSWER, BilledError, ModelReply, ModelRequest, OnText
from ampere.relay.providers.failures import check_for_error
from ampere.relay.providers.formats.wire import (
    DONE,
    Format,
    Json,
    WireReply,
    WireRequest,
    arguments_text,
)
from ampere.relay.providers.listings import Bill
from ampere.relay.providers.request_adapter import Target

_MISSHAPEN = (LookupError, TypeError, AttributeError)


@dataclass(slots=True)
class ReplyReader:
    """`prefix` is the digest that Claude's thinking in this reply is bound to."""

    request: ModelRequest
    wire: WireRequest
    form: Format
    target: Target
    prefix: str | None

    async def read(
        self, events: AsyncGenerator[tuple[bool, Json], None], on_text: OnText | None
    ) -> ModelReply:
        stream = self.form.assembler(self.wire, on_text or (lambda *_: None))
        whole: Json = {}
        has_begun = False
        try:
            async with aclosing(events):
                async for is_streamed, event in events:
                    whole = {} if is_streamed else event
                    check_for_error(event)
                    if is_streamed:
                        has_begun |= event is not DONE
                        stream.feed(event)
            received = self.form.read(whole or stream.body())
            if received is None:
                raise ModelError("the reply was empty", code="unavailable")
            if has_begun and not stream.is_finished:
                raise ModelError("the stream broke off before its end", code="unavailable")
            if received.finish == "error":
                raise BilledError("the provider gave up on its reply", code="unavailable")
            return self._reply(received, is_cut=False)
        except _MISSHAPEN as error:
            broken = BilledError(f"its reply cannot be read: {describe(error)}")
        except ModelError as error:
            if not (has_begun or whole.get("usage") or isinstance(error, BilledError)):
                raise
            broken = BilledError(error, code=error.code, retry_after=error.retry_after)
        with suppress(*_MISSHAPEN):
            if so_far := self.form.read(whole or stream.body()):
                broken.received = self._reply(so_far, is_cut=not (whole or stream.is_finished))
        raise broken

    def _reply(self, received: WireReply, *, is_cut: bool) -> ModelReply:
        target, text, calls = self.target, received.text, received.calls
        if target.is_claude or target.is_gemini or target.is_ollama:
            # These send an object, which a stream and litellm each spell in their own way.
            calls = [replace(call, arguments=_respelt(call.arguments)) for call in calls]
        if self.request.output.schema and received.finish != "refusal":
            answers = [call for call in calls if call.name == FINAL_ANSWER]
            calls = [call for call in calls if call.name != FINAL_ANSWER]
            # An answer given beside other calls was given before their results, and does not count.
            if answers and not calls:
                text = answers[0].arguments or "{}"
        opaque = None
        if received.opaque or any(call.opaque for call in calls):
            opaque = received.opaque | {"provider": target.provider}
            opaque |= {"prefix": self.prefix} if self.prefix else {}
        bill = _with_estimates(received, self.request, is_cut=is_cut)
        bill.service_tier = bill.service_tier or self.wire.settings.get("service_tier")
        return ModelReply(
            Message("assistant", text, calls=tuple(calls), opaque=opaque),
            bill.input,
            bill.output,
            target.listing.cost(bill),
            "tool_calls" if received.finish == "stop" and received.calls else received.finish,
            cached_tokens=bill.cached,
            reasoning_tokens=bill.reasoning,
            thinking=received.thinking,
            searches=received.searches,
            citations=list(dict.fromkeys(received.citations)),
        )


def _respelt(arguments: str) -> str:
    with suppress(ValueError):
        return storable(arguments_text(json.loads(arguments or "{}")))
    return arguments


def _with_estimates(received: WireReply, request: ModelRequest, *, is_cut: bool) -> Bill:
    """What a provider did not report is not free."""
    bill = received.bill
    if bill.input and not is_cut:
        return bill
    written = (received.text, received.thinking, *(c.name + c.arguments for c in received.calls))
    output = max(bill.output, trimming.tokens_in(*written))
    return replace(bill, input=bill.input or trimming.estimate(request), output=output)
