"""Imports PyTorch once, and then forks a worker for each connection, which spares each the import.

usage: python -m peer.forks SOCKET [MODULE]...

It prints a line once it has imported the modules too, and ends with its input. A connection brings three
standard streams, and JSON with a command (a module and its arguments) and more environment. It gets a line
with the worker's process id, and later one with its exit status.
"""

import gc
import importlib
import json
import os
import runpy
import select
import socket
import sys
import traceback
from typing import NoReturn

SLOW_IMPORTS = ["peer.workloads", "tensord.torch", "torch._dynamo", "torch._inductor.config"]
REQUEST_BYTES = 1 << 16


def become_worker(connection: socket.socket) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        request, streams, _, _ = socket.recv_fds(connection, REQUEST_BYTES, 3)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        connection.sendall(b"%d\n" % os.getpid())
        (module, *arguments), environment = json.loads(request)
        sys.argv[1:] = arguments
        os.environ.update(environment)
        runpy.run_module(module, run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stderr.flush()
            connection.sendall(b"%d\n" % status)
        finally:
            os._exit(status)


def main() -> None:
    path, *modules = sys.argv[1:]
    # CUDA does not survive a fork, and by default PyTorch starts it to answer whether there is a GPU.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for name in [*SLOW_IMPORTS, *modules]:
        importlib.import_module(name)
    gc.freeze()
    listener = socket.create_server(path, family=socket.AF_UNIX)
    print("ready", flush=True)
    # No worker is reaped, so none's id passes to a process that the driver would then signal.
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                become_worker(connection)


if __name__ == "__main__":
    main()
