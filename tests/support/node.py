"""Real JavaScript clients for tests. Import the fixture into a test module, or its folder's conftest.py."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "tests/node"
OLDEST = 22


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def node():
    """The program, which runs the scripts in `SCRIPTS`."""
    program = shutil.which(ROOT / ".tools/node/bin/node") or shutil.which("node")
    version = subprocess.check_output([program, "--version"], text=True) if program else "v0"
    if int(version[1:].partition(".")[0]) < OLDEST:
        give_up(f"Node {OLDEST} or later is not installed.")
    if not (SCRIPTS / "node_modules").is_dir():
        give_up("The JavaScript clients are not installed. Run `npm ci` in tests/node.")
    return program
