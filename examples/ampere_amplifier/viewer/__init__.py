"""The amplifier's page of the UI, and the routes of the original's viewer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.routing import BaseRoute

from ampere import Runtime
from ampere.ui import Page
from ampere_amplifier.viewer import original, page

PAGE = Page("amplifier", "Amplifier", Path(__file__).parent / "static")


def routes(runtime: Runtime[Any], review_every: Callable[[], float | None]) -> list[BaseRoute]:
    return [page.route(runtime, review_every), *original.routes(runtime)]
