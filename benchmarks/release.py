"""The released turnkeep, taken from the repository's history."""

import os
import subprocess
import sys
from pathlib import Path

COMMIT = "91a680a"
ROOT = Path(__file__).parent.parent

INSTALLED_AS = {
    "gateway": "turnkeep",
    "actors": "turnkeep/actors",
    "channels": "turnkeep/channels",
    "storage": "turnkeep/storage",
}

in_use = False


def is_in_history() -> bool:
    try:
        return not subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode
    except FileNotFoundError:
        return False


def use(scratch: Path) -> None:
    """From now on, `import turnkeep` gives the release, in this process and in those that it starts."""
    global in_use
    assert "turnkeep" not in sys.modules
    in_use = True

    folder = scratch / "release"
    if not folder.exists():
        _unpack(folder)

    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = str(folder)


def _unpack(folder: Path) -> None:
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", f"--output={archive}", COMMIT, *INSTALLED_AS], cwd=ROOT, check=True)
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
    for source, target in INSTALLED_AS.items():
        (folder / source).rename(folder / target)

    # Otherwise the first run would pay for compiling, in time and in peak memory.
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
