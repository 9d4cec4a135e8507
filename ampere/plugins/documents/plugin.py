"""The plugin, and its one tool."""

import asyncio
import contextvars
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from ampere.errors import ModelError, ToolError, UsageError
from ampere.plugins.documents.folder import Folder
from ampere.plugins.permissions.kinds import FileRead
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools.decorator import tool
from ampere.plugins.tools.tool import ToolContext, cosines_to
from ampere.threads import DAEMON_THREADS

_MOST_SKIPPED = 10


class Documents(Plugin):
    """Searches the Markdown, text, HTML and PDF files under `folder` that may be read.

    A search gives `passages` of them. A file that is larger than `max_bytes` is skipped.
    """

    manifest = Manifest("documents", "Documents", "1", "Search the documents under one folder.")

    def __init__(
        self,
        folder: str | PathLike[str] = "documents",
        *,
        passages: int = 5,
        max_bytes: int = 20_000_000,
    ) -> None:
        if passages < 1:
            raise UsageError("Documents.passages must be at least 1")
        self.folder = Path(folder).expanduser().resolve()
        self._most = passages
        self._files = Folder(self.folder, max_bytes)

    # Any grant to read will do, since each file is checked by itself.
    @tool(requires=[FileRead.of(lambda query: [])], read_only=True)
    async def search_documents(self, ctx: ToolContext, query: str) -> dict[str, Any]:
        """Search the documents. After using a passage, cite its id in brackets: [id]."""
        found = await asyncio.get_running_loop().run_in_executor(
            DAEMON_THREADS, contextvars.copy_context().run, self._files.read, ctx.allows
        )
        if found is None:
            await ctx.require(FileRead(self.folder))
            return {"passages": []}
        cosines, notes = None, dict[str, Any]()
        try:
            cosines = await cosines_to(query, found.texts, ctx)
        except (ModelError, ToolError) as error:
            notes["note"] = f"searched by words alone: {error}"
        best = (await asyncio.to_thread(found.index.search, query, cosines))[: self._most]
        passages = (asdict(found.passages[index]) for index in best)
        if skipped := found.skipped:
            more = [f"and {len(skipped) - _MOST_SKIPPED} more"] * (len(skipped) > _MOST_SKIPPED)
            notes["skipped"] = [*skipped[:_MOST_SKIPPED], *more]
        return {"passages": [{k: v for k, v in it.items() if v} for it in passages], **notes}
