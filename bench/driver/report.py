"""The results in Markdown and JSON. Both grow line by line, so a run that is cut short leaves them."""

import json
import sys
from pathlib import Path

from driver.figures import Figure, Result, duration_text
from driver.rows import Entry, Row
from driver.targets import Record, judge


def figure_text(row: Row, rate: float) -> str:
    if row.shown_as == "GiB":
        return f"{rate * 2**30 / 1e9:.1f} GB/s"
    return duration_text(1 / rate) if row.shown_as == "time" else f"{rate:,.0f}/s"


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(*headings: str) -> None:
    print()
    print_cells(*headings)
    print_cells(*["---"] * len(headings))


class Report:
    def __init__(self, facts: dict[str, str], json_path: Path | None, *, on_gpu: bool) -> None:
        self.failed = False
        self._facts, self._on_gpu = facts, on_gpu
        self._json_path = json_path
        self._records: list[Record] = []
        self._baselines: dict[str, float] = {}
        for name, value in facts.items():
            print(f"- {name}: {value}")
        print_headings("Work", "System", "Figure", "Spread", "Speed against the work's first line", "Notes")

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

    def print_verdicts(self) -> None:
        if judgements := judge(self._records, on_gpu=self._on_gpu):
            print_headings("Target", "Measured", "Must reach", "Goal", "Verdict")
            for judgement in judgements:
                print_cells(*judgement.values())

    def _record(self, row: Row, system: str, fields: Record) -> None:
        self._records.append({"row": row.name, "title": row.title, "system": system, **fields})
        if self._json_path:
            targets = judge(self._records, on_gpu=self._on_gpu)
            everything = {"facts": self._facts, "results": self._records, "targets": targets}
            self._json_path.write_text(json.dumps(everything, indent=2))
