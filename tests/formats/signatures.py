"""Every public argument, field and flag. `python -m tests.formats.signatures` prints them."""

import dataclasses
import importlib
import inspect
from importlib.metadata import entry_points

import typer
from pydantic import BaseModel

from ampere.cli import app
from tests.test_surface import PUBLIC

WITH_METHODS = "Agent Amplifier Board Context GameBrain ManualClock Meditator Projection Runtime"


def names():
    """The arguments of each public function and method, and the fields of each record."""
    for module, listed in PUBLIC.items():
        for name in listed.split():
            found, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
            if inspect.isfunction(found):
                yield path, arguments(found)
            elif not inspect.isclass(found) or issubclass(found, Exception):
                continue
            elif issubclass(found, BaseModel):
                yield path, found.model_fields
            elif dataclasses.is_dataclass(found):
                yield path, [field.name for field in dataclasses.fields(found)]
            elif name != "Context" and inspect.isfunction(found.__init__):
                yield path, arguments(found.__init__)
            for member, method in inspect.getmembers(found, inspect.isfunction):
                if name in WITH_METHODS.split() and not member.startswith("_"):
                    yield f"{path}.{member}", arguments(method)


def arguments(function):
    """One that can be given by position has its place."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, each in enumerate(given):
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{place}:{each.name}" if each.kind == each.POSITIONAL_OR_KEYWORD else each.name


def commands(path, command):
    options = [p for p in command.params if p.param_type_name == "option"]
    options = [option for option in options if "completion" not in option.name]  # Typer's own
    yield path, [flag for option in options for flag in option.opts + option.secondary_opts]
    for name, part in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", part)


def signatures():
    found = {name: [word for word in words if word[0] != "_"] for name, words in names()}
    apps = {f"ampere {entry.name}": entry.load() for entry in entry_points(group="ampere.commands")}
    for path, each in {"ampere": app, **apps}.items():
        found |= commands(path, typer.main.get_command(each))
    return found


if __name__ == "__main__":
    for name, words in signatures().items():
        print(name, "=", *words)
