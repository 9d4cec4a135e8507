"""MkDocs hooks that write llms.txt, and a Markdown copy of each page for it to link to."""

from pathlib import Path

from bs4 import BeautifulSoup
from markdownify import markdownify
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import Files
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page


def on_env(_: object, config: MkDocsConfig, files: Files) -> None:
    """By now every page has been rendered."""
    site = Path(config.site_dir)
    for file in files.documentation_pages():
        assert file.page
        (copy := site / file.src_uri).parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(_as_markdown(file.page), "utf-8")
    lines, section = [f"# {config.site_name}", "", f"> {config.site_description}"], None
    for page in _listed:
        if (title := page.ancestors[-1].title) != section:
            lines += ["", f"## {(section := title)}", ""]
        purpose = _html_of(page).p
        about = f": {purpose.get_text().partition('. ')[0].rstrip('.')}." if purpose else ""
        lines.append(f"- [{page.title}]({page.file.src_uri}){about}")
    (site / "llms.txt").write_text("\n".join([*lines, ""]), "utf-8")


_listed: list[Page] = []


def on_nav(nav: Navigation, **_: object) -> None:
    _listed[:] = nav.pages


def _html_of(page: Page) -> BeautifulSoup:
    html = BeautifulSoup(page.content or "", "lxml")
    for mark in html.select(".headerlink, .doc-labels"):
        mark.decompose()
    return html


def _as_markdown(page: Page) -> str:
    if page.file.src_uri.startswith("python/"):  # whose source only names its members
        return markdownify(str(_html_of(page)), heading_style="ATX", escape_underscores=False)
    return page.markdown or ""
