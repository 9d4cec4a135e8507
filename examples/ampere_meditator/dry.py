"""The model of a dry run. Its reply depends on the request and on nothing else."""

import json
from random import Random
from typing import Any

from ampere import Attachment
from ampere.testing import ModelRequest, ScriptedModel, ToolCall

_SUBJECTS = ("the river", "a ledger", "this question", "the garden", "an old map", "the tide")
_VERBS = ("remembers", "hides", "measures", "repeats", "outgrows", "explains", "borrows")
_OBJECTS = ("its own edge", "a slower clock", "the first mistake", "every small case", "winter")
_TURNS = ("I notice that", "Perhaps", "It seems", "I doubt that", "Suppose", "And yet", "Again,")
_ARGUMENTS = {"path": "dry-run.md", "script": "print(6 * 7)", "key": "answer"}
_PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"><circle r="8"/></svg>'
_CHARACTERS_A_TOKEN = 4


def dry_model(pause: float) -> ScriptedModel:
    def reply(request: ModelRequest) -> Any:
        model.requests.clear()  # or they would pile up for days
        return _reply(request)

    model = ScriptedModel(reply, name="dry", pause=pause)
    return model


def _reply(request: ModelRequest) -> str | ToolCall | Attachment:
    chance = Random(request.instructions[:500] + request.messages[-1].text)
    if request.output.is_picture:
        return Attachment(_PICTURE, "image/svg+xml")
    if request.output.schema:
        return json.dumps(_value(request.output.schema, "", request.output.schema, chance))
    tools = {tool.name: tool.parameters for tool in request.tools}
    harmless = [name for name in tools if name not in ("finish", "check", "wait", "kill", "edit")]
    if harmless and request.messages[-1].role != "tool":
        name = "write_file" if "write_file" in tools else chance.choice(harmless)
    elif "finish" in tools:
        name = "finish"
    else:
        last = request.messages[-1]
        is_mid_sentence = last.role == "assistant" and last.text[-1].isalpha()
        tokens = min(request.settings.get("max_tokens", 50), 20 if tools else 120)
        return _prose(chance, tokens, is_mid_sentence)
    return ToolCall(name, _value(tools[name], "", tools[name], chance))


def _prose(chance: Random, tokens: int, is_mid_sentence: bool) -> str:
    sentences = [_clause(chance) if is_mid_sentence else _sentence(chance)]
    while len(" ".join(sentences)) < 0.75 * tokens * _CHARACTERS_A_TOKEN:
        sentences.append(_sentence(chance))
    return " " + " ".join(sentences)


def _sentence(chance: Random) -> str:
    return f"{chance.choice(_TURNS)} {_clause(chance)}"


def _clause(chance: Random) -> str:
    return " ".join(chance.choice(words) for words in (_SUBJECTS, _VERBS, _OBJECTS)) + "."


def _value(schema: dict[str, Any], name: str, root: dict[str, Any], chance: Random) -> Any:
    """Something that fits the schema."""
    if "$ref" in schema:
        return _value(root["$defs"][schema["$ref"].rpartition("/")[2]], name, root, chance)
    if "anyOf" in schema:
        return _value(schema["anyOf"][0], name, root, chance)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    match schema.get("type"):
        case "object":
            fields = {k: schema["properties"][k] for k in schema.get("required", ())}
            return {key: _value(inner, key, root, chance) for key, inner in fields.items()}
        case "array":
            return [_value(schema.get("items", {}), name, root, chance)]
        case "number":
            return round(chance.uniform(schema.get("minimum", 0), schema.get("maximum", 1)), 2)
        case "integer":
            return schema.get("minimum", 1)
        case "boolean":
            return chance.random() < 0.5
    return _ARGUMENTS.get(name) or _sentence(chance)[: schema.get("maxLength")]
