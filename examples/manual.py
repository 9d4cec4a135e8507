"""Answers questions about Ampere's own manual, and cites it.

It needs no key and no server, only the extras `local` and `embeddings`.

ampere run examples/manual.py Asked '{"reader": "ada", "text": "How do I back up a log?"}'
"""

from pathlib import Path

from ampere import Agent, Context, Event, Observation, Plan
from ampere.config import Config
from ampere.plugins import Documents, FileRead

MANUAL = Path(__file__).resolve().parents[1] / "docs"

model = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
config = Config(embeddings="local/Xenova/all-MiniLM-L6-v2")
grants = {"documents": [FileRead(MANUAL)]}


class Asked(Event):
    reader: str
    text: str


class Guide(Agent[Asked, str]):
    """Answer the question in one sentence, from the passages alone."""

    plugins = [Documents(MANUAL, passages=3)]
    settings = {"temperature": 0, "max_tokens": 120}
    memory_mode = "off"

    def key(self, trigger: Asked) -> str:
        return trigger.reader

    async def plan(self, ctx: Context[Asked], observation: Observation) -> Plan[str]:
        """A larger model needs no `plan` of yours: it searches when it sees fit."""
        found = await ctx.use("search_documents", query=ctx.trigger.text)
        passages = "\n\n".join(passage["text"] for passage in found["passages"])
        return Plan(await ctx.ask(f"{passages}\n\nQuestion: {ctx.trigger.text}"))
