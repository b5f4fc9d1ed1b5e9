"""Running the real programs that read the files in deploy/."""

import shutil
import subprocess
from pathlib import Path

from tests.missing import missing

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed (see .ci/install-tools)")


def run(name, *arguments, stdin=None):
    """What the program printed. It must succeed."""
    done = subprocess.run(
        [program(name), *arguments], input=stdin, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
