"""Plugins: a manifest and tools, in an ordinary package."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from os import PathLike
from typing import Annotated, Any

from pydantic import AliasChoices, Field, PlainValidator, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT, reading
from ampere.errors import AmpereError, UsageError, describe
from ampere.plugins.permissions.kinds import KINDS, Permission
from ampere.plugins.tools.tool import Tool, marked_methods

GROUP = "ampere.plugins"

_VALUE_KEYS = {
    "network_domain": "host",
    "mcp_server": "uri",
    "knowledge_query": "scope",
    "native_action": "actionId",
    "link_access": "linkId",
    "file_read": "path",
    "file_write": "path",
}


def _permission(written: Any) -> Permission:
    if isinstance(written, Mapping):
        if (kind := str(written.get("type"))) not in _VALUE_KEYS:
            raise ValueError(f"its type must be one of {', '.join(_VALUE_KEYS)}")
        if written.keys() != {"type", key := _VALUE_KEYS[kind]}:
            raise ValueError(f'a {kind} has the keys "type" and "{key}"')
    try:
        if isinstance(written, Mapping):
            return KINDS[kind](written[key])
        return Permission.parse(written)
    except (UsageError, TypeError) as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True, config=STRICT)
class Manifest:
    """`requires` is what every call of the plugin needs, besides what its tool does."""

    id: Annotated[str, Field(pattern=r"^[a-z0-9_-]+$", max_length=40)]
    name: str
    version: str
    description: str = ""
    requires: Annotated[
        Sequence[Annotated[Permission, PlainValidator(_permission)]],
        Field(validation_alias=AliasChoices("requires", "requiredPermissions")),
    ] = ()

    @staticmethod
    def load(path: str | PathLike[str]) -> "Manifest":
        """Read a `manifest.json`."""
        with reading(path) as text:
            data = json.loads(text)
            if isinstance(data, dict) and "bundleFormatVersion" in data:
                if data["bundleFormatVersion"] != 1:
                    raise ValueError("bundleFormatVersion: only version 1 is known")
                data = data.get("plug")
            return TypeAdapter(Manifest).validate_python(data)


class Plugin:
    """Set `manifest`, and mark methods with `@tool`. Installing one grants it nothing."""

    manifest: Manifest


class GeneratedTools(Plugin):
    """A plugin whose tools are named and described when it is made."""

    @property
    def _tools(self) -> Sequence[Callable[..., Any]]:
        raise NotImplementedError


class BrokenPlugin(AmpereError):
    """A plugin is missing or cannot be used. Whatever else is there goes on without it."""


def installed() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load(name: str) -> Plugin:
    """Make the installed plugin of this name."""
    found = entry_points(group=GROUP, name=name)
    if not found:
        raise BrokenPlugin(f"no plugin {name!r} is installed; there are: {', '.join(installed())}")
    try:
        (entry,) = found
        plugin = entry.load()
        plugin = plugin() if isinstance(plugin, type) else plugin
        tools_of(plugin)
        # Grants belong to the id, which no package may borrow from another.
        if plugin.manifest.id != name:
            raise UsageError(f"its manifest has the id {plugin.manifest.id!r}")
    except (Exception, SystemExit) as error:
        why = "several packages provide it" if len(found) > 1 else describe(error)
        raise BrokenPlugin(f"the plugin {name} cannot be loaded: {why}") from None
    return plugin  # type: ignore[no-any-return]


def tools_of(plugin: Plugin) -> list[Tool]:
    if not (isinstance(plugin, Plugin) and isinstance(getattr(plugin, "manifest", 0), Manifest)):
        raise UsageError(f"{plugin!r} is not an instance of a Plugin that has a `manifest`")
    manifest = plugin.manifest
    made = plugin._tools if isinstance(plugin, GeneratedTools) else marked_methods(plugin)  # noqa: SLF001
    return [Tool(function, manifest.id, manifest.requires) for function in made]
