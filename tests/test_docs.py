"""The manual, the concept pages and the examples say what is so."""

import ast
import dataclasses
import json
import re
import shlex
import subprocess
import sys

import pytest

from ampere import Limits, Spark
from ampere.arcs import Arc, Probe
from ampere.config import Config
from ampere.plugins import Manifest
from ampere.ui.api import ROUTES
from tests.support.provider import calls
from tests.support.shop import ROOT, ampere

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("concepts/*.md")])
CONCEPTS = [page for page in ROOT.glob("concepts/*.md") if page.stem != "index"]
AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def name(path):
    return str(path.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in ROOT.glob("docs/*.md") if snippets(p)], ids=name)
def test_a_pages_examples_run(page, tmp_path):
    script = ["import asyncio"]
    for snippet in snippets(page):
        # Each `async with` at the margin becomes a coroutine, and its names stay global.
        script.append(
            re.sub(
                r"^async with .*\n(?:(?:    .*)?\n)+",
                lambda found: f"asyncio.run(eval(compile({found[0]!r}, 'doc', 'exec', {AWAIT})))\n",
                snippet,
                flags=re.MULTILINE,
            )
        )
    (tmp_path / "page.py").write_text("\n".join(script))
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_readmes_agent_runs(tmp_path, provider):
    provider.replies.append(calls(("refund", '{"order": "A17"}')))
    (tmp_path / "shop.py").write_text(snippets(ROOT / "README.md")[0])
    said = '{"thread": "ada", "text": "A17 is broken."}'
    command = "run", "shop.py", "UserMessage", said, "--model", "openai/gpt-6-luna", "--json"
    assert json.loads(ampere(*command, cwd=tmp_path).stdout)["status"] == "waiting"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "reply", "status"),
    [
        ("refunds", calls(("refund", '{"order": "A17", "dollars": 140}')), "waiting"),
        ("chat", "Hello.", "completed"),
        ("onboarding", None, "waiting"),
        ("support_desk", None, "completed"),
    ],
)
def test_an_example_runs_as_its_docstring_says(example, reply, status, tmp_path, provider):
    provider.replies.append(reply)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    source = (ROOT / "examples" / f"{example}.py").read_text()
    for command in re.findall(r"^ampere (.*?)(?: --model .*)?$", source, re.MULTILINE):
        model = {"AMPERE_MODEL": "openai/gpt-6-luna"} if reply else {}
        done = ampere(*shlex.split(command), cwd=tmp_path, env=model)
        assert done.returncode == 0, done.stderr
    assert f"{status}; see" in done.stdout


@pytest.mark.slow
def test_the_manual_answers_with_a_citation_on_the_embedded_model(tmp_path):
    # Fixed pages, since a tiny model's answer changes with every edit to the real ones.
    for name, text in {
        "examples/manual.py": (ROOT / "examples/manual.py").read_text(),
        "docs/workers.md": "A worker keeps up to ten connections.",
        "docs/tea.md": "Green tea is steeped for two minutes.",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    asked = '{"reader": "ada", "text": "How many connections does a worker keep?"}'
    tiny = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    command = "run", "examples/manual.py", "Asked", asked, "--model", tiny, "--json"
    (cited,) = json.loads(ampere(*command, cwd=tmp_path).stdout)["citations"]
    assert (cited["file"], cited["text"]) == ("workers.md", "A worker keeps up to ten connections.")


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{name(page)}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{name(page)}: {path}#{anchor}"


def test_concept_pages_name_real_code_and_tests():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    for page in CONCEPTS:
        _, header, body = page.read_text().split("---\n", 2)
        assert f"({page.name})" in (ROOT / "concepts/index.md").read_text()
        assert all((ROOT / source).exists() for source in re.findall(r"  - (.*)", header))
        for related in re.search(r"related: \[(.*)\]", header)[1].split(", "):
            assert page.with_stem(related).exists()
        assert (named := re.findall(r"`(test_\w+)`", body))
        assert [test for test in named if f"def {test}(" not in tests] == []


def test_the_architecture_page_names_real_files_and_classes():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", text)
    missing = [p for p in paths if not ((ROOT / "ampere" / p).exists() or (ROOT / p).exists())]
    assert paths and missing == []
    for name, path in re.findall(r"`([A-Z]\w+)` \(`([\w/]+\.py)`", text):
        assert f"class {name}" in (ROOT / "ampere" / path).read_text()


@pytest.mark.slow
def test_every_command_limit_and_stored_event_is_documented(tmp_path):
    listed = ampere("--help", cwd=tmp_path).stdout.partition("Commands:")[2]
    files = [*ROOT.glob("ampere/bus/events/builtin/*.py"), ROOT / "ampere/arcs/board/changes.py"]
    source = "".join(file.read_text() for file in files)
    parents = dict(re.findall(r"^class (\w+)\((\w+)\)", source, re.MULTILINE))
    for page, wanted in {
        "commands": [f"ampere {c}" for c in re.findall(r"^  (\w+)", listed, re.MULTILINE)],
        "limits": [field.name for field in dataclasses.fields(Limits)],
        "log": parents.keys() - parents.values(),
    }.items():
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert wanted and [word for word in wanted if f"`{word}" not in text] == []


def test_every_route_is_documented():
    text = (ROOT / "docs/api.md").read_text()
    routes = {f"{max(route.methods - {'HEAD'})} /api{route.path}" for route in ROUTES}
    assert set(re.findall(r"`((?:GET|POST) /api[^`]*)`", text)) == routes


def test_the_manuals_arcs_and_suite_load(tmp_path):
    def written(page):
        return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)

    (tmp_path / ".ampere").mkdir()
    texts = [*written("arcs.md"), *written("evaluation.md")]
    for file, text in zip(["notes.yaml", ".ampere/arc.yaml", "suite.yaml"], texts, strict=True):
        (tmp_path / file).write_text(text)
    assert Arc.load(tmp_path / "notes.yaml").orchestration == "graph"
    assert Arc.load("startup-saas", tmp_path).roles[2].max_rounds == 3
    assert Probe.load(tmp_path / "suite.yaml")[0].minimum == 0.5


def test_the_manuals_files_load(tmp_path):
    loaders = {"toml": Config.load, "markdown": Spark.load, "json": Manifest.load}
    manual = "".join(page.read_text() for page in PAGES)
    found = re.findall(rf"```({'|'.join(loaders)})\n(.*?)```", manual, re.DOTALL)
    assert {kind for kind, _ in found} == loaders.keys()
    for kind, text in found:
        (tmp_path / "file").write_text(text)
        assert loaders[kind](tmp_path / "file")
