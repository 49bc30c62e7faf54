"""A worker's side of the exchange that driver/calls.py describes. It needs no PyTorch."""

import json
import os
import select
import sys
from collections.abc import Callable
from typing import TextIO


def reply_stream() -> TextIO:
    """Whatever PyTorch and its compilers print from now on goes to the log."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return replies


def call_is_waiting() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def answer(prepare: Callable[[], object]) -> None:
    replies = reply_stream()
    worker = prepare()
    print("null", file=replies)
    # Without a buffer, a call that has not been read is still in the pipe.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as calls:
        for line in calls:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(worker, method)(*arguments)), file=replies)
