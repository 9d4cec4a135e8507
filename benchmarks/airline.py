"""What a default agent's prompts cost on recorded conversations, beside a plain loop's.

The data is tau-bench's airline conversations (Sierra Research): a JSON list, each with a `traj` of
OpenAI-style messages. A bill is characters, and a prefix that was sent before costs a tenth.
"""

import json
from pathlib import Path

from ampere import Agent, Event, Message, Runtime, ToolRequest, tool
from ampere.models import ModelReply

CACHED_PRICE = 0.1


class Wrote(Event):
    text: str


def as_message(recorded: dict) -> Message:
    calls = ((call["id"], call["function"]) for call in recorded.get("tool_calls") or ())
    return Message(
        recorded["role"],
        recorded["content"] or "",
        calls=tuple(ToolRequest(id, it["name"], it["arguments"]) for id, it in calls),
        answers=recorded.get("tool_call_id"),
    )


def bill(requests: list[list[Message]]) -> float:
    seen, total = set(), 0.0
    for messages in requests:
        prefix = 0
        for message in messages:
            prefix = hash((prefix, message))
            size = len(message.text) + sum(len(call.arguments) for call in message.calls)
            total += size * (CACHED_PRICE if prefix in seen else 1)
            seen.add(prefix)
    return total


class Recorded:
    """Plays one conversation's replies and results, and keeps the requests that it is sent."""

    name = "recorded"

    def begin(self, thread: int, messages: list[Message]) -> None:
        self.thread, self.requests = str(thread), []
        self.replies = [message for message in messages if message.role == "assistant"]
        self.results = [message.text for message in messages if message.role == "tool"]

    async def complete(self, request, on_text):
        if not self.replies:  # the recording stops at a tool's result
            return ModelReply(Message("assistant", "Goodbye."))
        self.requests.append([Message("system", request.instructions), *request.messages])
        return ModelReply(self.replies.pop(0))


async def report(file: Path, db) -> None:
    conversations = [[*map(as_message, it["traj"])] for it in json.loads(file.read_bytes())]
    names = {call.name for messages in conversations for m in messages for call in m.calls}
    model, bills, lost = Recorded(), [], 0

    class Desk(Agent[Wrote, str]):
        __doc__ = conversations[0][0].text
        tools = [
            tool.from_schema(name, "", {}, lambda **_: model.results.pop(0))
            for name in sorted(names)
        ]

        def key(self, trigger):
            return model.thread

    async with Runtime(db, agents=[Desk()], model=model) as runtime:
        for thread, messages in enumerate(conversations):
            model.begin(thread, messages)
            for message in messages[:-1]:
                if message.role == "user":
                    assert (await runtime.run(Wrote(text=message.text))).status == "completed"
            plain = [messages[:at] for at, m in enumerate(messages) if m.role == "assistant"]
            assert len(plain) == len(model.requests)
            bills.append((bill(model.requests), bill(plain)))
            lost += not all(messages[1].text in sent[1].text for sent in model.requests)
    ours, theirs = map(sum, zip(*bills, strict=True))
    print(
        f"  {len(bills)} airline conversations: {ours / theirs:.3f} times a plain loop's bill, "
        f"{max(a / b for a, b in bills):.3f} at worst; {lost} lost their opening request"
    )
