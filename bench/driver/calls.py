"""Workers that have more to do than repeat one task. peer/calls.py is their side.

Such a worker prints a line once it is prepared. Each line of its input is a JSON list of a method and its
arguments, and it answers each with a line of JSON.
"""

import json
import time
from typing import Any

from driver.processes import Process


class Callee:
    def __init__(self, process: Process, patience: float) -> None:
        """It does not wait for the worker, so that several can prepare at once."""
        self._process, self._patience = process, patience
        self._unanswered = 1

    def begin(self, method: str, *arguments: object) -> None:
        self._process.send(json.dumps([method, *arguments]))
        self._unanswered += 1

    def result(self, expected_seconds: float = 0) -> Any:
        """Waits for all that has been begun, and gives the last answer."""
        deadline, answer = time.monotonic() + expected_seconds + self._patience, None
        while self._unanswered:
            answer = json.loads(self._process.receive(deadline))
            self._unanswered -= 1
        return answer

    def call(self, method: str, *arguments: object, expected_seconds: float = 0) -> Any:
        self.begin(method, *arguments)
        return self.result(expected_seconds)

    def finish(self) -> None:
        self._process.close_input()
        self._process.wait(time.monotonic() + self._patience)
