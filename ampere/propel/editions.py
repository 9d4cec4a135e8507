"""What runs of an earlier edition did differently. They resume and replay as they began.

Edition 1 asked for `str | None` as a JSON object, took an answer only if it was nothing but JSON,
asked again without the schema, and offered the keyword arguments that a `partial` had bound.
It did not tell a model that it was repeating itself, nor a keyless run of those it superseded.

Before edition 3, a conversation was a window of 40 messages, without what Recall had added to
them, and Recall repeated its turns. A long prompt was cut by `relay/trimming.py`, at each call.

Before edition 4, the memory of a failure did not say which tools had already succeeded.
"""

from functools import lru_cache, partial
from typing import Any

from ampere.bus.events.builtin import Setup
from ampere.bus.events.messages import ToolSchema
from ampere.journal.conversation import USUAL_WINDOW
from ampere.journal.journal import Journal
from ampere.journal.recording import EDITIONS, Recording
from ampere.memory.history import UNLIMITED
from ampere.plugins.tools.tool import Tool
from ampere.relay.output_schema import OutputSchema, members, unfenced


def output_in(journal: Journal, output: OutputSchema) -> OutputSchema:
    return output if journal.patched("ampere.output") else _edition_1_schema_of(output.annotation)


def schema_in(journal: Journal, tool: Tool, recorded: Setup) -> ToolSchema:
    """How a replay offers a tool."""
    if journal.patched("ampere.partial_tools") or not isinstance(tool.function, partial):
        return tool.schema
    return next((schema for schema in recorded.tools if schema.name == tool.name), tool.schema)


def history_limit(recording: Recording, most: int | None) -> int | None:
    """`None` for the whole conversation."""
    if most is not None and most != UNLIMITED:
        return most
    is_whole = recording.edition >= EDITIONS["ampere.context"] and recording.started.key is not None
    return None if is_whole else USUAL_WINDOW


class _Edition1Schema(OutputSchema):
    reminder = "Answer again, as JSON."

    def _is_text(self) -> bool:
        return members(self.annotation) in ((str,), (type(None),))

    def parse(self, text: str) -> Any:
        if self.is_text:
            return super().parse(text)
        inner = unfenced(text)
        return self._unwrap(
            self._model.model_validate_json(text if inner == text.strip() else inner)
        )


_edition_1_schema_of = lru_cache(256)(_Edition1Schema)
