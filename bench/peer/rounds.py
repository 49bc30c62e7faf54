"""A Python worker's side of the exchange that driver/workers.py describes."""

import sys
import time
from collections.abc import Callable

from peer.calls import reply_stream

# From the time of the request, an amount and its unit: the count, the start, the end and the last loss.
Repeat = Callable[[float, float, str], tuple[int, float, float, float]]


def serve(prepare: Callable[[], Repeat]) -> None:
    replies = reply_stream()
    start = time.monotonic()
    repeat = prepare()
    print(*repeat(start, 1, "times"), file=replies)
    for line in sys.stdin:
        amount, unit = line.split()
        print(*repeat(time.monotonic(), float(amount), unit), file=replies)
