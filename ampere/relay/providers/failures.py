"""What a provider's error means: whether to try again, when, and what to call it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic_core import from_json, to_json

from ampere.errors import ModelError

# Gemini says "exceeded your current quota" of a minute's limit too, so those words are no sign.
_NO_QUOTA = re.compile(
    r"insufficient_quota|billing_hard_limit|billing_error|credit balance is too low"
    r"|spend_limit_reached|specified (?:workspace )?API usage limits|quotaId\W+\w*PerDay"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|request_too_large|prompt is too long|maximum context length"
    r"|exceeds? (?:the )?(?:available )?context|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|invalid_prompt")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
# An error in the middle of a stream has a name, and no status of its own.
_STATUSES = {
    "authentication_error": 401,
    "invalid_request_error": 400,
    "not_found_error": 404,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def failure(status: int, headers: Mapping[str, str], body: str) -> ModelError:
    reason = _reason(body) or f"status {status}"
    if status == 402 or _NO_QUOTA.search(body):
        return ModelError(reason, code="quota")
    if status != 429 and (status == 413 or _TOO_LONG.search(body)):
        return ModelError(reason, code="too_long")
    if status in (408, 409, 429) or status >= 500:
        code = "rate_limited" if status == 429 else "unavailable"
        return ModelError(reason, code=code, retry_after=_wait(headers, body))
    if _FILTERED.search(body):
        return ModelError(reason, code="filtered")
    return ModelError(reason, code="setup" if status == 401 else "rejected")


def check_for_error(body: Mapping[str, Any]) -> None:
    """Raises an error that came with status 200. One that names no cause is the server's."""
    if error := body if "error" in (body.get("type"), body.get("object")) else body.get("error"):
        error = error.get("error", error) if isinstance(error, Mapping) else error
        names = [error.get("code"), error.get("type")] if isinstance(error, Mapping) else []
        own = (name if isinstance(name, int) else _STATUSES.get(str(name)) for name in names)
        raise failure(next(filter(None, own), 500), {}, to_json({"error": error}).decode())


def _reason(body: str) -> str:
    with suppress(ValueError):
        match from_json(body):
            case (
                {"error": {"message": str(words)}} | {"error": str(words)} | {"message": str(words)}
            ):
                return words
    return body


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError, TypeError):
        until = parsedate_to_datetime(headers["retry-after"])
        return max(0, (until - datetime.now(UTC)).total_seconds())
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else None
