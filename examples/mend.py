"""A team mends a failing test in a scratch repository. The test's exit status decides success.

python examples/mend.py
ampere arc run examples/mend.py --goal "Make the tests pass" --allow files,terminal --model MODEL
"""

import hashlib
import subprocess
from pathlib import Path

from ampere import Spark
from ampere.arcs import Arc, Role
from ampere.config import Budget

SCRATCH = Path("scratch")

CODE = '''\
def is_leap(year):
    """Whether the Gregorian calendar gives this year a 29 February."""
    return year % 4 == 0
'''
TEST = """\
import unittest

from leap import is_leap


class Leap(unittest.TestCase):
    def test_years(self):
        years = [1900, 2000, 2023, 2024]
        self.assertEqual([year for year in years if is_leap(year)], [2000, 2024])
"""

# Weakening the test must not count as mending it.
UNCHANGED = f"echo '{hashlib.sha256(TEST.encode()).hexdigest()}  test_leap.py' | sha256sum -c"

arc = Arc(
    "mend",
    [
        Role(
            "diagnose",
            "Run `python3 -B -m unittest`, read the code, and name the fault. Change nothing.",
            plugins=["files", "terminal"],
        ),
        Role(
            "mend",
            "Correct the fault with the smallest edit that is right for every input.",
            plugins=["files"],
            sparks=[Spark("Hands off the tests", forbidden=["test_*.py"])],
        ),
        Role(
            "test",
            command=f"{UNCHANGED} && python3 -B -m unittest test_leap",
            returns_to="mend",
            max_rounds=3,
        ),
    ],
    workspace=SCRATCH,
    budget=Budget(calls=40, per="run"),
)

if __name__ == "__main__":
    SCRATCH.mkdir(exist_ok=True)
    (SCRATCH / "leap.py").write_text(CODE)
    (SCRATCH / "test_leap.py").write_text(TEST)
    for command in ("init --quiet", "add ."):
        subprocess.run(["git", *command.split()], cwd=SCRATCH, check=True)
    print(f"Made {SCRATCH}/, where a test fails. Afterwards, see: git -C {SCRATCH} diff")
