"""Follows a page of the manual in an empty folder, as a reader would.

A block with `file=NAME` is saved under that name, or applied to that file if it is a diff. Each command of a
`console` block is run, and must print what the page shows, where `...` stands for any text.
"""

import doctest
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)

# These differ in each run: the id of an approval, and the port, of which the test takes a free one.
VARYING = re.compile(r"\b[0-9a-f]{16}\b|127\.0\.0\.1:\d+")


class Reader(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.background = None
        self.real_values = {}
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.endswith("_API_KEY") and not name.startswith(("TURNKEEP_", "PYTEST_"))
        }
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment["TURNKEEP_PORT"] = "0"

    def follow(self, page):
        for language, name, text in BLOCK.findall(page):
            if language == "console":
                for command, shown in COMMAND.findall(text):
                    self.check(command, shown)
            elif language == "diff":
                self.edit(self.folder / name, text)
            elif name:
                (self.folder / name).write_text(text)

    def edit(self, path, diff):
        old, new = ("".join(re.findall(rf"^[{sign} ](.*\n)", diff, re.M)) for sign in "-+")
        assert path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new))

    def check(self, command, shown):
        printed = self.run(self.with_real_values(command), lines=shown.count("\n"))
        for value, real in zip(VARYING.findall(shown), VARYING.findall(printed), strict=False):
            self.real_values.setdefault(value, real)

        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(self.with_real_values(shown), printed, flags)
        assert matches, f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{printed}"

    def with_real_values(self, text):
        return VARYING.sub(lambda found: self.real_values.get(found[0], found[0]), text)

    def run(self, command, *, lines):
        """What the command prints. Of one in the background, that is its first `lines` lines."""
        if command.endswith("&"):
            self.background = self.start(command.removesuffix("&"))
            return "".join(self.background.stdout.readline() for _ in range(lines))

        if command.startswith("kill "):
            printed = self.start(command.replace("$!", str(self.background.pid))).stdout.read()
            self.background.wait()
            return printed

        return self.start(command).stdout.read()

    def start(self, command):
        # With `exec` the program has the shell's process id. `kill` is the shell's own.
        process = subprocess.Popen(
            command if command.startswith("kill ") else f"exec {command}",
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
