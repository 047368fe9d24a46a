"""The architecture page names real files."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATHS = set(re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs" / "architecture.md").read_text()))


def test_each_path_exists():
    assert PATHS
    assert [path for path in PATHS if not (ROOT / path).exists()] == []


def test_each_subject_is_named():
    files = [path for path in ROOT.glob("actors/session/*.py") if "\nSUBJECT = " in path.read_text()]
    assert files
    assert {path.relative_to(ROOT).as_posix() for path in files} - PATHS == set()
