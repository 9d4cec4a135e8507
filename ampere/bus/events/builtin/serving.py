"""Tokens, webhooks, and the bookkeeping of served chats."""

from ampere.bus.events.base import Builtin


class TokenIssued(Builtin):
    """`digest` is the token's SHA-256. The token itself is never stored."""

    name: str
    digest: str
    scopes: tuple[str, ...]
    tenant: str | None = None


class TokenRevoked(Builtin):
    name: str


class AnswerMatched(Builtin):
    """A message that named no question was meant for this one, and so will be if it comes again."""

    question: str


class WebhookAdvanced(Builtin):
    """Every event up to `position` has been delivered to one address."""

    position: int
