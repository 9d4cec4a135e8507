"""Runs the last release's tests and manual against today's code: python -m tests.released.

Further arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.released.differences import LISTED
from tests.support import downloads

RELEASE = "9d6b208"
HERE = Path(__file__).parent
ROOT = HERE.parent.parent
# All that a user of that release could have written, and none of the packages.
TAKEN = ["tests", "docs", "examples", "benchmarks", "README.md", "pyproject.toml"]
LEFT = [":(exclude)examples/ampere_*/*.py"]


def main():
    downloads.fetch_all()
    with TemporaryDirectory(prefix="ampere-released-") as folder:
        files = subprocess.check_output(["git", "archive", RELEASE, *TAKEN, *LEFT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
        for file in Path(folder).glob("tests/**/*.py"):
            text = file.read_text()
            for old, new in LISTED["moved"].items():
                text = text.replace(f"from {old} import", f"from {new} import")
            file.write_text(text)
        for file in ROOT / "tests/support/guard/sitecustomize.py", *HERE.glob("differences.*"):
            shutil.copy(file, folder)
        command = [sys.executable, "-m", "pytest", "-p", "differences", *sys.argv[1:]]
        env = os.environ | {"PYTHONPATH": folder, "HF_HUB_OFFLINE": "1"}
        run = partial(subprocess.call, cwd=folder, env=env)
        # A released test that has a race cannot be mended, so a failure must happen twice.
        return run(command) and run([*command, "--last-failed"])


if __name__ == "__main__":
    sys.exit(main())
