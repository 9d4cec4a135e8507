"""A conversation that outlives the process. Run it twice.

ampere run examples/chat.py Said '{"user": "ada", "text": "Hello"}' --model ollama_chat/qwen3
"""

from ampere import Agent, Context, Event, Perception


class Said(Event):
    user: str
    text: str


class Chat(Agent[Said, str]):
    """Answer in a sentence or two."""

    max_memories = 0  # the conversation is memory enough

    def key(self, trigger: Said) -> str:
        return trigger.user

    async def perceive(self, ctx: Context[Said]) -> Perception:
        return Perception(ctx.trigger.text)
