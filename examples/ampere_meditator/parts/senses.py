"""The elements through which the world reaches a mind unasked."""

import io
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ampere import Context, ToolError
from ampere.plugins import NetworkDomain, Permission
from ampere_meditator.archml.values import Duration
from ampere_meditator.parts.base import Component, Sense
from ampere_meditator.words import clipped

_HOURS = (
    (21, "night", "it is night"),
    (18, "evening", "the evening has come"),
    (13, "afternoon", "the afternoon is passing"),
    (11, "midday", "the day is at its height"),
    (7, "morning", "the morning is under way"),
    (5, "dawn", "the day is beginning"),
    (0, "small hours", "most people are asleep"),
)
# By the lowest WMO weather code of each.
_SKIES = (
    (95, "stormy"),
    (85, "snowing"),
    (80, "showery"),
    (71, "snowing"),
    (61, "raining"),
    (51, "drizzling"),
    (45, "foggy"),
    (3, "overcast"),
    (1, "partly cloudy"),
    (0, "clear"),
)
_LONGEST_HEADLINE = 300


def _checked_address(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if url and not (parts.scheme in ("http", "https") and parts.hostname):
        raise ValueError("write an address that starts with https://")
    return url


Address = Annotated[str, AfterValidator(_checked_address)]


def host_of(url: str) -> list[Permission]:
    return [NetworkDomain(urlsplit(url).hostname or "")] if url else []


def daylight() -> tuple[str, str]:
    now = datetime.now()
    band, feeling = next((band, feeling) for hour, band, feeling in _HOURS if now.hour >= hour)
    return f"Here it is {now:%H:%M}, and {feeling}.", band


def headlines(feed: str) -> list[str]:
    import feedparser  # slow to import

    # As a stream, since it would take text for an address or a file's name.
    entries = feedparser.parse(
        io.BytesIO(feed.encode()), response_headers={"content-type": "text/xml; charset=utf-8"}
    ).entries
    titles = (" ".join(entry.get("title", "").split()) for entry in entries)
    return [clipped(title, _LONGEST_HEADLINE) for title in titles if title]


class Placed(Component):
    latitude: Annotated[float, Field(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Field(ge=-180, le=180)] | None = None
    weather_url: Address = "https://api.open-meteo.com/v1/forecast"

    @property
    def forecast(self) -> str:
        if self.latitude is None or self.longitude is None:
            return ""
        place = f"latitude={self.latitude}&longitude={self.longitude}"
        return f"{self.weather_url}?{place}&current=temperature_2m,weather_code"

    async def weather(self, ctx: Context[Any]) -> tuple[str, str]:
        page = await self.fetch(ctx, self.forecast)
        try:
            now = json.loads(page)["current"]
            sky = next((sky for code, sky in _SKIES if now["weather_code"] >= code), "clear")
            return f"Outside it is {sky}, and {now['temperature_2m']:.0f} °C.", sky
        except (ValueError, LookupError, TypeError):
            raise ToolError(f"{self.weather_url} gave no weather") from None


class Daylight(Sense):
    tag = "m-daylight"

    timeout: Duration = 8 * 60
    sigma: Duration = 2 * 60

    async def sense(self, ctx: Context[Any]) -> tuple[str, str]:
        return daylight()


class Feed(Sense):
    tag = "m-feed"

    url: Address = ""
    timeout: Duration = 20 * 60
    sigma: Duration = 6 * 60

    def needs(self) -> Sequence[Permission]:
        return host_of(self.url)

    def obstacle(self) -> str | None:
        return None if self.url else "it has no url"

    async def sense(self, ctx: Context[Any]) -> str | None:
        found = (f"News drifts by: {title}" for title in headlines(await self.fetch(ctx, self.url)))
        return next((news for news in found if news not in ctx.trigger.cue.get("felt", ())), None)


class Weather(Placed, Sense):
    tag = "m-weather"

    timeout: Duration = 30 * 60
    sigma: Duration = 8 * 60

    def needs(self) -> Sequence[Permission]:
        return host_of(self.forecast)

    def obstacle(self) -> str | None:
        return None if self.forecast else "it has no latitude and longitude"

    async def sense(self, ctx: Context[Any]) -> tuple[str, str]:
        return await self.weather(ctx)
