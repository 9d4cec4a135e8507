"""Plain HTTP to OpenAI, Anthropic and servers like them, with no client library in between."""

import os
import ssl
import sys
import urllib.request
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import certifi
from pydantic_core import to_json

from ampere.errors import ModelError, describe
from ampere.relay.model import BilledError
from ampere.relay.providers.clients.body_reader import BodyReader
from ampere.relay.providers.clients.pacing import Pacer
from ampere.relay.providers.failures import failure
from ampere.relay.providers.formats.wire import Json
from ampere.relay.providers.settings import TUNING, names

_NOT_SENT = names(
    "api_base api_key base_url drop_params extra_body extra_headers max_retries num_retries "
    "timeout use_litellm"
)
_COMMON = _NOT_SENT | TUNING
_COMMON |= names("max_completion_tokens max_tokens tool_choice tools top_k user")
# Each with the settings that need no translation by litellm.
DIRECT_PROVIDERS = {
    "openai": _COMMON
    | names("dimensions min_p prompt_cache_key prompt_cache_retention repetition_penalty")
    | names("safety_identifier service_tier store"),
    "anthropic": _COMMON | names("cache_control inference_geo output_config"),
}
_BASES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
}
# A program that has set any of these expects its calls to go through litellm.
_LITELLM_GLOBALS = names(
    "aclient_session anthropic_key api_base api_key cache callbacks failure_callback headers "
    "input_callback model_alias_map openai_key organization ssl_certificate success_callback "
    "_async_failure_callback _async_input_callback _async_success_callback"
)
_OPENAI_HEADERS = {
    "OPENAI_ORG_ID": "openai-organization",
    "OPENAI_ORGANIZATION": "openai-organization",
    "OPENAI_PROJECT_ID": "openai-project",
}
_LITELLM_VARIABLES = ("LITELLM_ANTHROPIC_DISABLE_URL_SUFFIX", "SSL_CERTIFICATE", "SSL_VERIFY")
_LONGEST_ERROR = 100_000


@dataclass(frozen=True, slots=True)
class Endpoint:
    base: str
    headers: dict[str, str]
    timeout: float | None


def base_of(provider: str, settings: Mapping[str, Any]) -> str:
    first, second, default = _BASES[provider]
    given = settings.get("api_base") or settings.get("base_url")
    return str(given or os.environ.get(first) or os.environ.get(second) or default)


def endpoint_for(provider: str, settings: Mapping[str, Any]) -> Endpoint | None:
    """`None` if the call is for litellm, which knows more settings and more ways to sign in."""
    if (
        provider not in DIRECT_PROVIDERS
        or settings.get("use_litellm")
        or settings.keys() - DIRECT_PROVIDERS[provider]
    ):
        return None
    key = settings.get("api_key") or os.environ.get(f"{provider.upper()}_API_KEY")
    timeout = settings.get("timeout")
    if not (isinstance(key, str) and key and isinstance(timeout, int | float | None)):
        return None
    if _is_litellm_configured():
        return None
    headers = {"content-type": "application/json"}
    if provider == "anthropic":
        if key.startswith("sk-ant-oat"):  # a token from signing in, and no API key
            return None
        if not all(tool.get("type", "").startswith("web_") for tool in settings.get("tools") or ()):
            return None  # litellm knows which of the others need a beta header
        headers |= {"x-api-key": key.strip(), "anthropic-version": "2023-06-01"}
    else:
        headers["authorization"] = f"Bearer {key.strip()}"
        headers |= {
            h: os.environ[name] for name, h in _OPENAI_HEADERS.items() if os.environ.get(name)
        }
    headers |= {
        name.lower(): value for name, value in (settings.get("extra_headers") or {}).items()
    }
    return Endpoint(base_of(provider, settings).rstrip("/"), headers, timeout)


def _is_litellm_configured() -> bool:
    litellm = vars(sys.modules["litellm"]) if "litellm" in sys.modules else {}
    given = map(litellm.get, _LITELLM_GLOBALS if litellm else ())
    is_set = any(value and value != ["cache"] for value in given)  # it adds that callback itself
    is_set |= litellm.get("ssl_verify", True) is not True
    return is_set or any(map(os.environ.get, _LITELLM_VARIABLES))


class DirectClient:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, to: Endpoint, path: str, body: Json, pacer: Pacer | None = None
    ) -> AsyncGenerator[tuple[bool, Json], None]:
        """Yields (False, the body), or (True, each event of a stream)."""
        if self._session is None:
            pool = aiohttp.TCPConnector(limit=0)  # a provider's limits are the relay's to keep
            self._session = aiohttp.ClientSession(
                connector=pool, cookie_jar=aiohttp.DummyCookieJar()
            )
        sent = {name: value for name, value in body.items() if name not in _NOT_SENT}
        sent |= body.get("extra_body") or {}
        url = (
            to.base.removesuffix(path).removesuffix("/v1" if path.startswith("/v1") else "") + path
        )
        try:
            async with self._session.post(
                url,
                data=to_json(sent),
                headers=to.headers,
                allow_redirects=False,  # or the key would follow to another host
                proxy=_proxy_for(url),
                ssl=_certificates() if url.startswith("https") else True,
                timeout=aiohttp.ClientTimeout(connect=to.timeout, sock_read=to.timeout),
            ) as response:
                if response.status >= 300:
                    said = (await response.read())[:_LONGEST_ERROR].decode(errors="replace")
                    raise failure(response.status, response.headers, said)
                reader = BodyReader()
                async for data in response.content.iter_any():
                    for event in reader.feed(data):
                        yield True, event
                    if pacer and response.connection and response.connection.transport:
                        await pacer.pause(response.connection.transport)
                for event in reader.finish():
                    yield not reader.is_whole, event
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise ModelError("its api_base is not an http or https URL", code="setup") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            why = f"cannot reach the provider: {describe(error)}"
            raise ModelError(why, code="unavailable") from None
        except aiohttp.ClientHttpProxyError as error:
            raise failure(error.status, {}, f"the proxy answered {error.status}") from None
        except aiohttp.ClientError as error:
            why = f"the connection broke: {type(error).__name__}"
            raise BilledError(why, code="unavailable") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE") or certifi.where())


@lru_cache(64)
def _proxy_for(url: str) -> str | None:
    """aiohttp would look this up in a thread for every request."""
    parts = urlsplit(url)
    if urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)
