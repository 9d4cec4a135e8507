"""The sixth mode: one look at a page, and what has changed since the last."""

import difflib
import hashlib
import re

from ampere import Context, ModelError, Observation, Plan, ToolError
from ampere.plugins import Fetch
from ampere_amplifier.base import HIGH, Part, write
from ampere_amplifier.events import Check, ModeOutput
from ampere_amplifier.pages import read_page

_SENTENCE_END = re.compile(r"\n|(?<=[.!?]) ")  # a whole paragraph comes as one line
_MOST_LINES = 10
_LONGEST_LINE = 300
_ROLE = "A web page has changed. Say in one short paragraph what the change means."


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Watcher(Part[Check, ModeOutput]):
    name = "amplifier.Watcher"
    plugins = [Fetch()]
    priority = HIGH

    async def plan(self, ctx: Context[Check], observation: Observation) -> Plan[ModeOutput]:
        check = ctx.trigger

        def found(
            step: str, text: str, page: str | None = None, **more: object
        ) -> Plan[ModeOutput]:
            details = {"url": check.url, "step": step, "index": check.number, **more}
            details |= {"hash": digest(page)} if page else {}
            output = ModeOutput(
                session=check.session, mode="watcher", text=text, details=details, snapshot=page
            )
            return Plan(output)

        try:
            page = await read_page(ctx, check.url)
        except ToolError as error:
            return found("error", str(error))
        if check.before is None:
            return found("baseline", f"Watching {len(page):,} characters of {check.url}", page)
        if page == check.before:
            return found("unchanged", "No change.", page)
        added, removed = _difference(check.before, page)
        lines = "\n".join([*(f"+ {line}" for line in added), *(f"- {line}" for line in removed)])
        try:
            comment = (await write(ctx, "cloud", _ROLE, lines, 0.5, 300)).text
        except ModelError as error:  # the change is worth recording without it
            comment = f"There is no commentary: {error}"
        return found("changed", f"{lines}\n\n{comment}", page, added=added, removed=removed)


def _difference(before: str, after: str) -> tuple[list[str], list[str]]:
    old, new = _SENTENCE_END.split(before), _SENTENCE_END.split(after)
    lines = [*difflib.unified_diff(old, new, n=0)][2:]
    added, removed = (
        [line[1 : _LONGEST_LINE + 1] for line in lines if line[0] == sign][:_MOST_LINES]
        for sign in "+-"
    )
    return added, removed
