"""`ampere new`. The manual's first page, which runs as a test, also serves what it writes."""

import subprocess
import sys

import pytest

from tests.support.shop import ampere

pytestmark = pytest.mark.slow


def test_a_new_project_passes_its_test_and_is_never_overwritten(tmp_path):
    assert "cd 'my shop'" in ampere("new", "my shop", cwd=tmp_path).stdout
    project = tmp_path / "my shop"
    assert "1 passed" in subprocess.getoutput(f"cd '{project}' && '{sys.executable}' -m pytest")
    for file in project.glob("*.py"):
        file.unlink()
    again = ampere("new", ".", cwd=project)
    assert again.returncode == 2 and "already has .gitignore, ampere.toml" in again.stderr
    assert not (project / "app.py").exists()
    assert "is a file" in ampere("new", "ampere.toml", cwd=project).stderr
