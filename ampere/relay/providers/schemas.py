"""A JSON schema, respelt for each provider so that it means the same."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

from pydantic_core import from_json, to_json

from ampere.relay.providers.settings import names

Schema = dict[str, Any]
Dialect = Literal["tool", "output", "gemini", "ollama", "openai_strict", "claude_strict"]

_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE = ("items", "additionalProperties", "propertyNames", "not")

_STRUCTURE = names(
    "$defs $ref additionalProperties anyOf const description enum items properties required type"
)
_BOUNDS = names(
    "exclusiveMaximum exclusiveMinimum maxItems maxLength maximum minItems minLength minimum "
    "multipleOf"
)
_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")
_FANCY_PATTERN = re.compile(r"\(\?|\\[1-9bBpP]|\{\d*,?\d{3}")
_CLAUDES_MOST_OPTIONAL, _CLAUDES_MOST_UNIONS = 24, 16


def respelt(schema: Schema, dialect: Dialect) -> Any:
    """A copy of its own. For a strict dialect, `None` if that cannot say what the schema does."""
    return from_json(_respelt(to_json(schema), dialect))


@lru_cache(1024)
def _respelt(text: bytes, dialect: Dialect) -> bytes:
    schema = from_json(text)
    if "$ref" in schema:  # every provider wants an object at the top
        schema = _target(schema, schema.pop("$ref")) | schema
    if dialect.endswith("strict"):
        return to_json(_strict(schema, for_claude=dialect == "claude_strict"))
    if dialect == "output":
        return to_json(schema)
    if schema.setdefault("type", "object") == "object":
        schema.setdefault("properties", {})
    if dialect == "ollama":  # it drops a reference from a tool's parameters
        schema = _inlined(schema, schema, ())
    return to_json(_rewritten(schema, _for_gemini if dialect == "gemini" else _with_items))


def _children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """With `change` applied to each schema directly inside. A property is never a keyword."""

    def visit(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    changed = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            changed[key] = {name: visit(child) for name, child in value.items()}
        elif key in _LISTED and isinstance(value, list):
            changed[key] = [visit(child) for child in value]
        elif key in _SINGLE:
            changed[key] = visit(value)
    return changed


def _rewritten(schema: Schema, rule: Callable[[Schema], Schema]) -> Schema:
    return rule(_children(schema, lambda child: _rewritten(child, rule)))


def _walk(schema: Schema) -> Iterator[Schema]:
    found: list[Schema] = []

    def note(node: Schema) -> Schema:
        found.append(node)
        return node

    _rewritten(schema, note)
    return iter(found)


def _target(root: Schema, reference: str) -> Schema:
    found: Any = root
    for name in reference.split("/")[1:]:
        found = found.get(name, {}) if isinstance(found, dict) else {}
    return found if reference.startswith("#") and isinstance(found, dict) else {}


def _inlined(node: Schema, root: Schema, within: tuple[str, ...]) -> Schema:
    """Only a reference that leads back to itself stays."""
    if (reference := node.get("$ref")) and reference not in within and len(within) < 8:
        beside = {key: value for key, value in node.items() if key != "$ref"}
        return _inlined(_target(root, reference) | beside, root, (*within, reference))
    return _children(node, lambda child: _inlined(child, root, within))


def _with_items(node: Schema) -> Schema:
    """OpenAI refuses an array without `items`. `maxItems` keeps a tuple at its length."""
    if node.get("type") != "array" or "items" in node:
        return node
    places = node.get("prefixItems")
    is_tuple = places and node.get("maxItems") == len(places)
    return node | {"items": {"anyOf": places} if is_tuple else {}}


def _for_gemini(node: Schema) -> Schema:
    """It ignores `const`."""
    if "const" in node:
        node["enum"] = [node.pop("const")]
    return node


def _strict(schema: Schema, *, for_claude: bool) -> Schema | None:
    """Closed objects, as a grammar needs them. A bound that it cannot enforce goes into words."""

    def close(node: Schema) -> Schema:
        if "$ref" in node and not for_claude:
            return {"$ref": node["$ref"]}
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if "properties" in node:
            node["additionalProperties"] = False
            if not for_claude:
                node["required"] = list(node["properties"])
        kept = _STRUCTURE | (set() if for_claude else _BOUNDS)
        kept |= {"format"} if node.get("format") in _FORMATS else set()
        kept |= set() if _FANCY_PATTERN.search(node.get("pattern", "")) else {"pattern"}
        said = {k: v for k, v in node.items() if k not in {*kept, "title", "discriminator"}}
        node = {key: value for key, value in node.items() if key in kept}
        if said:
            node["description"] = f"{node.get('description', '')} {json.dumps(said)}".strip()
        return node

    nodes = list(_walk(schema))
    if schema.get("type") != "object" or any(map(_is_open, nodes)):
        return None
    if for_claude and _is_too_much_for_claude(schema, nodes):
        return None
    return _rewritten(schema, close)


def _is_open(node: Schema) -> bool:
    """Whether it is a map, a tuple or anything at all."""
    is_map = node.get("type") == "object" and (
        "properties" not in node or node.get("additionalProperties", False) is not False
    )
    is_typed = node.keys() & {"type", "$ref", "anyOf", "oneOf", "enum", "const"}
    return is_map or not is_typed or bool(node.keys() & {"prefixItems", "allOf", "not"})


def _is_too_much_for_claude(schema: Schema, nodes: list[Schema]) -> bool:
    optional = sum(len(n.get("properties", ())) - len(n.get("required", ())) for n in nodes)
    unions = sum("anyOf" in node or "oneOf" in node for node in nodes)
    is_recursive = any("$ref" in node for node in _walk(_inlined(schema, schema, ())))
    return is_recursive or optional > _CLAUDES_MOST_OPTIONAL or unions > _CLAUDES_MOST_UNIONS
