"""Every run's figures, and the machine that made them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

from benchmarks.meters import Figures


def label(case: str, system: str) -> str:
    return f"{case} on {system}"


class Printed(TypedDict):
    command: str
    output: str
    met: bool | None
    """None for a program with no targets."""


@dataclass
class Results:
    size: str
    machine: str
    runs: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    """By case, then by system."""
    programs: dict[str, Printed] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, case: str, system: str, figures: Figures) -> None:
        self.runs.setdefault(case, {}).setdefault(system, []).append(figures)

    def fail(self, case: str, system: str, reason: str) -> None:
        """A system that was wrong once has no figure."""
        self.runs.get(case, {}).pop(system, None)
        self.failures[label(case, system)] = reason

    def median(self, case: str, figure: str, system: str = "turnkeep") -> float | None:
        values = [run[figure] for run in self.runs.get(case, {}).get(system, ()) if figure in run]
        return statistics.median(values) if values else None

    def merge(self, later: "Results") -> None:
        """Its runs count as further rounds. A program's output replaces the earlier one."""
        if later.size != self.size:
            raise ValueError(f"Its size is {later.size}, and that of the file before it is {self.size}.")

        self.programs |= later.programs
        self.failures |= later.failures
        for case, systems in later.runs.items():
            for system, runs in systems.items():
                self.runs.setdefault(case, {}).setdefault(system, []).extend(runs)

        for case, systems in self.runs.items():
            for system in [name for name in systems if label(case, name) in self.failures]:
                del systems[system]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_bytes()))
