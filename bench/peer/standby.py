"""A Python that imports PyTorch before it is needed, and then becomes a worker.

It prints a line once it is ready, and reads one: JSON with a module, its arguments and more environment.
"""

import importlib
import json
import os
import runpy
import sys

SLOW_IMPORTS = ["peer.workloads", "tensord.torch", "torch._dynamo"]


def main() -> None:
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    print("ready", flush=True)
    module, arguments, environment = json.loads(sys.stdin.readline())
    sys.argv[1:] = arguments
    os.environ.update(environment)
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
