"""What one waking adds to an architecture. It is the same for all members."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ampere_meditator.models import Models


@dataclass(frozen=True)
class Setting:
    vault: Path
    dry: bool
    models: Models
    turns: asyncio.Semaphore  # for the calls that are not streamed
    pace: float | None
    max_bursts: int | None
    stall_seconds: float
    sandbox: bool
    image_model: Any
    image_size: str | None
    image_format: str
