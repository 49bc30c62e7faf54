"""The results in Markdown and JSON. Both grow line by line, so a run that is cut short leaves them."""

import json
import sys
from pathlib import Path

from driver.figures import Figure, Result, duration_text
from driver.rows import Entry, Row


def figure_text(row: Row, rate: float) -> str:
    return duration_text(1 / rate) if row.shown_as == "time" else f"{rate:,.0f}/s"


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
        headings = ["Work", "System", "Figure", "Spread", "Speed against the work's first line", "Notes"]
        print_cells(*headings)
        print_cells(*["---"] * len(headings))

    def add(self, row: Row, entry: Entry, label: str, figure: Figure) -> None:
        system = f"{entry.system}, {label}" if label else entry.system
        cells = (
            self._rate_cells(row, entry, figure) if isinstance(figure, Result) else [figure.text(), "", ""]
        )
        print_cells(row.title, system, *cells, "; ".join(figure.notes()))
        self._record(row, system, figure.fields())

    def _rate_cells(self, row: Row, entry: Entry, result: Result) -> list[str]:
        if entry is row.entries[0]:
            self._baselines.setdefault(row.name, result.rate)
        baseline = self._baselines.get(row.name)
        spread = (max(result.rates) - min(result.rates)) / result.rate
        return [
            figure_text(row, result.rate),
            f"{spread:.0%}" if len(result.rates) > 1 else "",
            f"{result.rate / baseline:.2f}x" if baseline else "",
        ]

    def add_failure(self, row: Row, entry: Entry, message: str) -> None:
        self.failed = True
        summary, _, logs = message.partition("\n")
        print_cells(row.title, entry.system, "FAILED", "", "", summary)
        print(logs, file=sys.stderr, flush=True)
        self._record(row, entry.system, {"failure": message})

    def _record(self, row: Row, system: str, fields: dict[str, object]) -> None:
        self._records.append({"row": row.name, "system": system, **fields})
        if self._json_path:
            self._json_path.write_text(json.dumps({"facts": self._facts, "results": self._records}, indent=2))
