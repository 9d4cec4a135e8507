"""A scripted model, so that the app and its test run with no API key."""

import re

from ampere.testing import ModelRequest, ScriptedModel, ToolCall


def reply(request: ModelRequest) -> str | ToolCall:
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    words = last.text.rpartition("\n")[2]  # recalled memories come before the user's words
    if not (order := re.search(r"\b[A-Z]\d\d\b", words)):
        return "Ask me about order A17 or C08, or for a refund of one."
    return ToolCall("refund" if "refund" in words.lower() else "look_up", {"order": order[0]})


stand_in = ScriptedModel(reply)
