"""The one entry to models: a request goes in, and a reply comes out."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from ampere.bus.bus import Bus
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.messages import Message, Usage
from ampere.bus.storage.writer import WriteSession
from ampere.errors import ModelError
from ampere.limits import Limits
from ampere.plugins.permissions.grants import Grants
from ampere.projections.projector import Projector
from ampere.relay.budgets.budget import Budget
from ampere.relay.budgets.ledger import Ledger
from ampere.relay.calls.admission import Admission
from ampere.relay.calls.call_log import CallLog
from ampere.relay.calls.dispatch import Dispatch
from ampere.relay.calls.embedding import EmbeddingCall, batches
from ampere.relay.catalogue import ModelInfo
from ampere.relay.config import Config
from ampere.relay.model import Caller, Model, ModelReply, ModelRequest, name_of
from ampere.relay.output_schema import output_schema_of
from ampere.relay.providers.registry import Providers
from ampere.relay.router import Chain, RouteQuery, Router
from ampere.relay.trimming import Fitter

_EMBEDDING_SECONDS = 30  # Recall can do without them


class Relay:
    """Routing, the gate, provider limits, budgets, retries and fallback all happen in here."""

    def __init__(
        self,
        bus: Bus,
        projector: Projector,
        grants: Grants,
        limits: Limits,
        default: Chain,
        config: Callable[[], Config],
        budgets: Sequence[Budget],
    ) -> None:
        self._bus = bus
        self._limits = limits
        self._providers = Providers(bus.codec.keys)
        self._router = Router(self._providers, default, config)
        self._admission = Admission(
            self._router, self._providers, Ledger(bus, projector), grants, budgets, limits, bus.now
        )

    async def complete(
        self, fitter: Fitter, query: RouteQuery, caller: Caller, log: CallLog
    ) -> ModelReply:
        """A whole reply from the first model that gives one. Raises `ModelError` if none does."""
        choices = await self._router.choose(query, fitter.request)
        dispatch = Dispatch(self._providers, self._admission, self._limits, fitter, log)
        return await dispatch.run(choices, caller)

    def shares_provider(self, chain: Chain, own: Chain) -> bool:
        return self._router.shares_provider(chain, own)

    async def charge(self, model: str, usage: Usage, caller: Caller) -> None:
        """Count what has been spent already, even past a budget's cap."""
        await self._admission.charge(model, usage, caller)

    async def context_tokens(self, query: RouteQuery, request: ModelRequest) -> int | None:
        """That of the model which would be tried first."""
        return (await self._router.choose(query, request))[0].info.context_tokens

    async def embed(
        self, model: str, texts: Sequence[str], caller: Caller
    ) -> list[Sequence[float]]:
        """A vector for each text. Raises `ModelError`, or `Denied`."""
        self._admission.check(caller.agent, model)  # before anything is downloaded
        choice = await self._router.describe(model, "embeddings", {}, self.config)
        encoder = await self._providers.open(model, local="embedded.encoder")
        limits = replace(
            self._limits, model_seconds=min(self._limits.model_seconds, _EMBEDDING_SECONDS)
        )
        vectors: list[Sequence[float]] = []
        for batch in batches(model, texts):
            messages = [Message("user", text) for text in batch]
            request = ModelRequest(
                "", messages, (), output_schema_of(None), {}, caller.run or "", caller.agent, 0
            )
            call = EmbeddingCall(model, encoder, choice.settings)
            try:
                dispatch = Dispatch(self._providers, self._admission, limits, Fitter(request), call)
                await dispatch.run([replace(choice.for_embedding(), model=call)], caller)
            finally:
                for usage in call.billed:
                    spent = builtin.TextEmbedded(model=model, usage=usage)
                    stream = f"embedding:{secrets.token_hex(10)}"
                    record = self._bus.codec.to_record(
                        spent,
                        stream,
                        1,
                        self._bus.now(),
                        AttachmentMap(),
                        agent=caller.agent,
                        tenant=caller.tenant,
                    )
                    self._bus.enqueue([record], None, WriteSession())
                if call.billed and not caller.run:  # a run's next commit comes after it anyway
                    await self._bus.refresh()
            if len(call.vectors) != len(batch):
                raise ModelError(f"{model} gave {len(call.vectors)} vectors for {len(batch)} texts")
            vectors += call.vectors
        return vectors

    @property
    def config(self) -> Config:
        return self._router.config

    @property
    def has_models(self) -> bool:
        return self._router.has_models

    async def load(self, model: str | Model) -> None:
        """Import, download and load now what the model's first call would wait for."""
        await self._providers.ready(
            model, self.config.models.get(name_of(model), ModelInfo()).settings
        )

    async def budgets_used(self, tenant: str | None = None) -> list[tuple[Budget, builtin.Amount]]:
        return await self._admission.used(tenant)

    async def drain(self) -> None:
        """Return once every budget's account is up to date on the log."""
        await self._admission.ledger.drain()

    async def close(self) -> None:
        await self._providers.close()
