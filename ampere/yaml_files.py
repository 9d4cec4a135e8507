"""Reads a YAML file into plain data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ampere.declarations import reading
from ampere.errors import UsageError

_MOST_BYTES = 1_000_000
_NOTHING = ("", "~", "null", "Null", "NULL")


class TextLoader(yaml.BaseLoader):
    """Every scalar stays text, or a role named `no` would not. A key with no value is left out."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            twice = next(key for key, _ in reversed(node.value) if keys.count(key.value) > 1)
            raise ValueError(f"line {twice.start_mark.line + 1}: {twice.value} is given twice")
        for key, value in node.value:
            if isinstance(value, yaml.ScalarNode) and not value.style and value.value in _NOTHING:
                del mapping[key.value]
        return mapping


@contextmanager
def reading_yaml(path: Path) -> Iterator[dict[str, Any]]:
    """Whatever goes wrong with the data is raised under the file's name."""
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} takes more than {_MOST_BYTES:,} bytes")
    with reading(path) as text, yaml_errors():
        data = yaml.load(text, TextLoader)
        if not isinstance(data, dict):
            raise ValueError("it must be made of `key: value` lines")
        yield data


@contextmanager
def yaml_errors() -> Iterator[None]:
    """Each becomes a `ValueError`, with its line if it has one."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except (yaml.YAMLError, UsageError) as error:
        raise ValueError(str(error)) from None
