"""MkDocs hooks that add the Python reference, and the files that the manual links to."""

import importlib
import inspect
import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

from ampere import tool

ROOT = Path(__file__).parent.parent

_LINK_OUT = re.compile(r"\[([^\]]*)\]\(\.\./([^)#]*)[^)]*\)")
# Users are given these, and never make or import one.
_RETURNED = {
    "ampere": [
        "runtime.memory.Memories",
        "runtime.memory.Provenance",
        "runtime.memory.Episode",
        "runtime.history.forget.Forgotten",
        "runtime.history.prune.Pruned",
        "runtime.history.replay.Replay",
        "projections.spend.Spend",
        "bus.events.builtin.runs.Passage",
    ],
    "ampere.evals": ["evals.report.Score", "evals.report.Result"],
    "ampere.projections": [
        "projections.trace.PhaseTrace",
        "projections.trace.Share",
        "bus.events.builtin.models.Setup",
    ],
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    public = {path.rpartition(".")[2] for name in _modules(config) for path in _members(name)}
    for name in _modules(config):
        files.append(File.generated(config, f"python/{name}.md", content=_reference(name, public)))
    pages = Path(config.docs_dir).glob("*.md")
    linked = {path for page in pages for _, path in _LINK_OUT.findall(page.read_text("utf-8"))}
    for path in sorted(filter(_is_example, linked)):
        source = f"# {path}\n\n````py\n{(ROOT / path).read_text('utf-8')}````\n"
        unlisted = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"{path}.md", content=source, inclusion=unlisted))
    return files


def on_page_markdown(markdown: str, config: MkDocsConfig, **_: object) -> str:
    """The site holds the examples, and a name's reference stands in for its source.

    A link to any other file of the repository becomes its path.
    """

    def within_site(link: re.Match[str]) -> str:
        text, path = link.groups()
        if _is_example(path):
            return f"[{text}]({path}.md)"
        if path.startswith("ampere/") and (place := _place_of(text.strip("`"), config)):
            return f"[{text}]({place})"
        return text if text.strip("`") in path else f"{text} (`{path}` in the repository)"

    # GitHub needs a table's pipe escaped even in code, where MkDocs would show the backslash.
    return _LINK_OUT.sub(within_site, markdown).replace("\\|", "|")


def _modules(config: MkDocsConfig) -> list[str]:
    return re.findall(r"python/([\w.]+)\.md", str(config.nav))


def _members(module: str) -> list[str]:
    exported = (f"{module}.{name}" for name in sorted(importlib.import_module(module).__all__))
    return [*exported, *(f"ampere.{path}" for path in _RETURNED.get(module, ()))]


def _place_of(name: str, config: MkDocsConfig) -> str | None:
    paths = ((module, path) for module in _modules(config) for path in _members(module))
    return next((f"python/{m}.md#{path}" for m, path in paths if path.endswith(f".{name}")), None)


def _is_example(path: str) -> bool:
    return path.startswith("examples/") and path.endswith(".py")


def _reference(name: str, public: Collection[str]) -> str:
    module = importlib.import_module(name)
    parts = [f"# {name}", inspect.getdoc(module) or ""]
    for member in sorted(module.__all__):
        options = f"{{inherited_members: {_inherited(getattr(module, member), public)}}}"
        entry = f"::: {name}.{member}\n    options: {options}"
        parts.append(_tool() if member == "tool" else entry)
    if name in _RETURNED:
        parts += ["## Returned types", "Calls give you these. They are not for importing."]
        options = "{heading_level: 3, merge_init_into_class: false}"
        parts += [f"::: ampere.{path}\n    options: {options}" for path in _RETURNED[name]]
    return "\n\n".join(parts)


def _inherited(member: object, public: Collection[str]) -> list[str]:
    """What a class gets from its bases that have no entry of their own."""
    bases = getattr(member, "__mro__", ())[1:]
    hidden = takewhile(lambda base: base.__name__ not in public, bases)
    ours = (base for base in hidden if base.__module__.startswith("ampere"))
    names = (name for base in ours for name in (*vars(base), *inspect.get_annotations(base)))
    return [name for name in names if not name.startswith("_") and name != "model_config"]


def _tool() -> str:
    """In the source it is only a cast, so its docstrings are read from the object."""
    about, from_schema = inspect.getdoc(tool), inspect.getdoc(tool.from_schema)
    heading = "### tool.from_schema(name, description, schema, function, **options)"
    return f"## tool {{#ampere.tool}}\n\n{about}\n\n{heading}\n\n{from_schema}"
