"""MkDocs hooks that add the Python reference, and the files that the manual links to."""

import importlib
import inspect
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parent.parent

_LINK_OUT = re.compile(r"\[([^\]]*)\]\(\.\./([^)#]*)[^)]*\)")
# These inherit methods that users call from a class that is not public.
_SHOW_INHERITED = ("Runtime", "FileRead", "FileWrite")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in re.findall(r"python/([\w.]+)\.md", str(config.nav)):
        files.append(File.generated(config, f"python/{name}.md", content=_reference(name)))
    pages = Path(config.docs_dir).glob("*.md")
    linked = {path for page in pages for _, path in _LINK_OUT.findall(page.read_text("utf-8"))}
    for path in sorted(filter(_is_example, linked)):
        source = f"# {path}\n\n````py\n{(ROOT / path).read_text('utf-8')}````\n"
        unlisted = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"{path}.md", content=source, inclusion=unlisted))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """The site holds the examples. A link to any other file of the repository becomes its path."""

    def within_site(link: re.Match[str]) -> str:
        text, path = link.groups()
        if _is_example(path):
            return f"[{text}]({path}.md)"
        return text if text.strip("`") in path else f"{text} (`{path}` in the repository)"

    # GitHub needs a table's pipe escaped even in code, where MkDocs would show the backslash.
    return _LINK_OUT.sub(within_site, markdown).replace("\\|", "|")


def _is_example(path: str) -> bool:
    return path.startswith("examples/") and path.endswith(".py")


def _reference(name: str) -> str:
    module = importlib.import_module(name)
    parts = [f"# {name}", inspect.getdoc(module) or ""]
    for member in sorted(module.__all__):
        inherited = "\n    options: {inherited_members: true}" * (member in _SHOW_INHERITED)
        parts.append(f"::: {name}.{member}{inherited}")
    return "\n\n".join(parts)
