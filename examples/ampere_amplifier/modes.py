"""Five modes that take one input through set steps, and close on what those steps found."""

from collections.abc import Mapping
from dataclasses import dataclass

from ampere import Context, Observation, Plan
from ampere.plugins import Fetch
from ampere_amplifier.base import HIGH, Part, write
from ampere_amplifier.events import Explore, ModeOutput
from ampere_amplifier.pages import is_url, read_page

_QUOTED = 200


@dataclass(frozen=True)
class Mode:
    """`input`, `label` and `closing` are the journal's words for its parts."""

    role: str
    input: str
    label: str
    steps: Mapping[str, str]
    closing: str
    closing_task: str
    temperature: float
    tokens: int
    most_read: int = 4000  # characters of each input


MODES = {
    "reporter": Mode(
        "You are a careful reporter, reading the text that follows.",
        "url",
        "angle",
        {
            "claims": "What does it claim?",
            "assumptions": "What does it take for granted?",
            "wider connections": "What larger matters does it bear on?",
            "dissent": "Who would disagree, and on what grounds?",
            "implications": "If it is right, what follows?",
            "omissions": "What does it leave out?",
        },
        "synthesis",
        "Draw these findings together into one assessment.",
        0.6,
        300,
    ),
    "advocate": Mode(
        "You are the devil's advocate. Argue against the claim that follows.",
        "claim",
        "strategy",
        {
            "empirical": "What evidence tells against it?",
            "logical": "Where does its reasoning fail?",
            "practical": "What would go wrong in acting on it?",
            "moral": "Whom would it wrong?",
            "historical": "When has the like been believed, and proved false?",
            "systemic": "What side effects would undo it?",
        },
        "meta_analysis",
        "Judging by these arguments, what is the claim's greatest vulnerability?",
        0.7,
        300,
    ),
    "mirror": Mode(
        "You reflect the theme that follows in unexpected forms.",
        "theme",
        "style",
        {
            "metaphor": "Give it as a metaphor.",
            "story": "Tell it as a very short story.",
            "poetry": "Give it as a few lines of verse.",
            "paradox": "State the paradox in it.",
            "inversion": "Describe its opposite.",
            "scale": "Show it at a far larger or smaller scale.",
        },
        "synthesis",
        "What do these reflections show together that none shows alone?",
        1.0,
        250,
    ),
    "connector": Mode(
        "You find what links the sources that follow.",
        "sources",
        "layer",
        {
            "surface": "What do they plainly share?",
            "structural": "What pattern or structure do they share?",
            "hidden": "What links them that none of them says?",
            "contradictions": "Where do they contradict one another?",
        },
        "synthesis",
        "Draw these links together into one insight.",
        0.6,
        300,
        most_read=2000,
    ),
    "simulator": Mode(
        "You run thought experiments. Suppose that the premise that follows is true.",
        "premise",
        "trajectory",
        {
            "First-Order": "What happens at once?",
            "Second-Order": "What do those effects cause in their turn?",
            "Edge Cases": "What happens in the extreme cases?",
            "Historical Parallel": "When has something like it happened?",
            "Reductio": "Where does it become absurd?",
            "Inversion": "What if the opposite were true?",
        },
        "conclusion",
        "What do these trajectories lead you to conclude?",
        0.7,
        350,
    ),
}


def urls_in(asked: Explore) -> list[str]:
    """A claim or a theme that is an address is still only text."""
    if asked.mode == "reporter":
        return [*asked.inputs]
    return [*filter(is_url, asked.inputs)] if asked.mode == "connector" else []


class Explorer(Part[Explore, ModeOutput]):
    name = "amplifier.Explorer"
    plugins = [Fetch()]
    priority = HIGH

    async def plan(self, ctx: Context[Explore], observation: Observation) -> Plan[ModeOutput]:
        asked, mode = ctx.trigger, MODES[ctx.trigger.mode]
        quoted = [given if is_url(given) else given[:_QUOTED] for given in asked.inputs]
        about = {mode.input: quoted if asked.mode == "connector" else quoted[0]}

        def entry(text: str, **details: object) -> ModeOutput:
            return ModeOutput(
                session=asked.session, mode=asked.mode, text=text, details=about | details
            )

        async def answer(label: str, *parts: str) -> ModeOutput:
            prompt = "\n\n".join([material, *parts, "Answer in one short paragraph."])
            reply = await write(ctx, "cloud", mode.role, prompt, mode.temperature, mode.tokens)
            place = {mode.label: label, "step": label, "index": len(found) + 1}
            return entry(reply.text, **place, model=reply.model)

        material = await _material(ctx, mode)
        if asked.mode == "reporter":
            await ctx.emit(entry(material[:500], step="excerpt"))
        found: list[str] = []
        for label, task in [*mode.steps.items()][: asked.steps]:
            await ctx.emit(step := await answer(label, task))
            found.append(f"{label}: {step.text}")
        return Plan(await answer(mode.closing, *found, mode.closing_task))


async def _material(ctx: Context[Explore], mode: Mode) -> str:
    urls = urls_in(ctx.trigger)
    texts = [
        await read_page(ctx, given) if given in urls else given for given in ctx.trigger.inputs
    ]
    if len(texts) == 1:
        return texts[0][: mode.most_read]
    return "\n\n".join(f"Source {n}: {text[: mode.most_read]}" for n, text in enumerate(texts, 1))
