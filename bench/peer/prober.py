"""A client that makes small requests: it adds 1 to a number and reads it. See driver/calls.py.

usage: python -m peer.prober DEVICE PRIORITY
"""

import sys

import tensord
from peer.arrivals import Requester
from peer.calls import answer

WARM_UP_REQUESTS = 20


class Prober(Requester):
    def __init__(self, td: tensord.Client) -> None:
        super().__init__(self._count, spins=False)
        self._counter, self._expected = td.tensor(0), 0
        for _ in range(WARM_UP_REQUESTS):
            self._count()

    def _count(self) -> None:
        self._counter, self._expected = self._counter + 1, self._expected + 1
        if (value := int(self._counter)) != self._expected:
            raise ValueError(f"{self._expected} additions of 1 gave {value}")


def main() -> None:
    device, priority = sys.argv[1:]
    with tensord.connect(device=device, priority=priority) as td:
        answer(lambda: Prober(td))


if __name__ == "__main__":
    main()
