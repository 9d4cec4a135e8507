"""`check_input` and `check_output`."""

from typing import Any

from ampere.bus.events.builtin import HookCalled, HookReturned
from ampere.errors import UsageError
from ampere.propel.loop.hooks import Hooks
from ampere.relay.output_schema import OutputSchema, members


async def check_input(hooks: Hooks, context: object) -> None:
    async def start(_: str) -> HookCalled:
        return HookCalled(hook="check_input")

    async def run(_: str) -> HookReturned:
        await hooks.invoke("check_input", context=context)
        return HookReturned()

    if hooks.applies("check_input"):
        await hooks.call(start, run)


async def check_output(hooks: Hooks, schema: OutputSchema, output: Any) -> Any:
    """Raises `TryAgain`, or `Blocked`."""

    def written(value: Any) -> str:
        return "" if value is None else value if schema.is_text else schema.dump(value)

    async def start(_: str) -> HookCalled:
        return HookCalled(hook="check_output")

    async def run(_: str) -> HookReturned:
        before = written(output)  # now, since the hook may change it in place
        checked = await hooks.invoke("check_output", output)
        if not isinstance(checked, members(schema.annotation)):
            raise UsageError(f"check_output must return the output, not {type(checked).__name__}")
        return HookReturned(output=None if (after := written(checked)) == before else after)

    if not hooks.applies("check_output"):
        return output
    _, ending = await hooks.call(start, run)
    return output if ending.output is None else schema.parse(ending.output)
