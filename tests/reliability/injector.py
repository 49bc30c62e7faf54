"""The counters that tensord-faulty shares with a test: a struct injection of tests/support/injection.h."""

import mmap

FAULTS = {"host": 1, "device": 2, "disk": 3, "disk-full": 4}
SLOW_CALLS = {"fsync": 5, "fdatasync": 6}
FAULT, FIRST, LAST, ATTEMPTS, BLOCKS = range(5)


class Injector:
    def __init__(self, folder):
        with (folder / "counters").open("w+b") as file:
            file.truncate(8 * (BLOCKS + 1))
            self._counters = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def _arm(self, number, first, count):
        counters = self._counters
        counters[ATTEMPTS], counters[FIRST], counters[LAST] = 0, first, first + count - 1
        counters[FAULT] = number

    def arm(self, fault, first, count):
        self._arm(FAULTS[fault], first, count)

    def hold_next(self, call):
        """Until it is disarmed."""
        self._arm(SLOW_CALLS[call], 1, 1)

    def disarm(self):
        self._counters[FAULT] = 0

    @property
    def attempts(self):
        """Since it was armed."""
        return self._counters[ATTEMPTS]

    @property
    def blocks(self):
        """Of host memory, that the daemon has allocated and not freed."""
        return self._counters[BLOCKS]
