"""The results in Markdown and JSON. Both grow line by line, so a run that is cut short leaves them."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from driver.measure import Result
from driver.rows import Entry, Row


def duration_text(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "us")
    amount = seconds * scale
    return f"{amount:.{3 if amount < 1 else 2 if amount < 10 else 1}f} {unit}"


def figure_text(row: Row, rate: float) -> str:
    return duration_text(1 / rate) if row.shown_as == "time" else f"{rate:,.0f}/s"


def notes_text(result: Result) -> str:
    notes = []
    if result.gpu_memory_mib is not None:
        notes.append(f"GPU memory {result.gpu_memory_mib:,} MiB")
    if result.first_step_seconds is not None:
        notes.append(f"first step after {duration_text(result.first_step_seconds)}")
    if result.loss_error is not None:
        notes.append(f"losses within {result.loss_error:.0e} of PyTorch's")
    return "; ".join(notes)


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


class Report:
    def __init__(self, facts: dict[str, str], json_path: Path | None) -> None:
        self.failed = False
        self._facts = facts
        self._json_path = json_path
        self._records: list[dict[str, object]] = []
        self._baselines: dict[str, float] = {}
        for name, value in facts.items():
            print(f"- {name}: {value}")
        print()
        headings = ["Work", "System", "Median", "Spread", "Speed against the work's first line", "Notes"]
        print_cells(*headings)
        print_cells(*["---"] * len(headings))

    def add(self, row: Row, entry: Entry, result: Result) -> None:
        if entry is row.entries[0]:
            self._baselines[row.name] = result.rate
        baseline = self._baselines.get(row.name)
        spread = (max(result.rates) - min(result.rates)) / result.rate
        print_cells(
            row.title,
            entry.system,
            figure_text(row, result.rate),
            f"{spread:.0%}" if len(result.rates) > 1 else "",
            f"{result.rate / baseline:.2f}x" if baseline else "",
            notes_text(result),
        )
        self._record(row, entry, {"rate": result.rate, **asdict(result)})

    def add_failure(self, row: Row, entry: Entry, message: str) -> None:
        self.failed = True
        summary, _, logs = message.partition("\n")
        print_cells(row.title, entry.system, "FAILED", "", "", summary)
        print(logs, file=sys.stderr, flush=True)
        self._record(row, entry, {"failure": message})

    def _record(self, row: Row, entry: Entry, fields: dict[str, object]) -> None:
        self._records.append({"row": row.name, "system": entry.system, **fields})
        if self._json_path:
            self._json_path.write_text(json.dumps({"facts": self._facts, "results": self._records}, indent=2))
