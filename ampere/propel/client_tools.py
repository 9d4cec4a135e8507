"""Tools that a chat's front end runs. The run waits for the result as for any question."""

from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from ampere.bus.encoding.record import Record
from ampere.bus.events.messages import ToolSchema
from ampere.errors import ToolError
from ampere.plugins.tools.tool import Policy, SchemaTool
from ampere.propel.context import Context, loop_of
from ampere.propel.loop.config import LoopConfig
from ampere.propel.people.fields import TextField
from ampere.propel.people.surfaces import Form

RESULT = ".result"  # ends the call id of the question


class ClientTool(SchemaTool):
    def __init__(self, schema: ToolSchema) -> None:
        super().__init__(self._ask, schema, Policy(read_only=True))
        self.context_parameter = "_context"

    def validate(self, arguments: str, context: object = None) -> dict[str, Any]:
        """The schema is a stranger's, whose patterns could take any time. The client checks it."""
        if not isinstance(given := from_json(arguments.strip() or "{}"), dict):
            raise ValueError("they must be a JSON object")
        return given

    async def _ask(self, /, _context: Context, **_: object) -> str:
        loop = loop_of(_context)
        field = TextField("result", required=False, max_length=loop.services.limits.event_bytes)
        form = Form(f"The result of {self.name}, from the front end", [field])
        if not (answer := loop.questions.ask_at(loop.journal.scope_id + RESULT, form)):
            raise ToolError(answer.text or "the front end gave no result")
        return answer.value["result"] or ""


def with_client_tools(config: LoopConfig, trigger: Record) -> LoopConfig:
    if not trigger.tools:
        return config
    offered = {schema["name"]: ClientTool(ToolSchema(**schema)) for schema in trigger.tools}
    return replace(config, tools={**offered, **config.tools})
