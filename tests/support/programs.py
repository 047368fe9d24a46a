"""The `python` blocks of a manual, each of which is a whole program."""

import os
import re
import subprocess
import sys

PYTEST = ["-m", "pytest", "-q", "-o", "trio_mode=true"]


def programs_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def run_program(code, folder):
    (folder / "test_example.py").write_text(code)
    has_tests = re.search(r"^(async def test_|def test_|class Test)", code, re.M)
    run_python([*(PYTEST if has_tests else []), "test_example.py"], folder)


def run_python(arguments, folder):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
