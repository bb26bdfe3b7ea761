"""A Python that starts with torch already imported, which takes a new one several seconds.

``serve SOCKET`` imports torch, and nothing of mixfeed. ``run SOCKET ARGUMENTS`` then behaves as ``python ARGUMENTS``:
the server forks a process that takes over its streams, folder and environment, and it ends as that process does.
"""

import json
import os
import signal
import socket
import sys


def run(address, arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        status = int(server.recv(16))
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(address):
    """Ends when standard input does. Returns only in a forked process, with what that is to run."""
    import gc
    import select

    import torch._dynamo  # noqa: F401  (every optimizer imports it, and so does torchvision)

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            client, _ = listener.accept()
            with client:
                if os.fork() == 0:
                    listener.close()
                    return supervise(client)
    os._exit(0)


def supervise(client):
    """Fork the process that does the work. Tell the client how it ended, or kill it if the client ends first."""
    import contextlib
    import threading

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    with client.makefile() as file:
        request = json.loads(file.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if pid == 0:
            os.dup2(stream, number)
        os.close(stream)
    if pid == 0:
        os.setsid()
        return request

    def kill_if_abandoned():
        with contextlib.suppress(ProcessLookupError):
            if not client.recv(1):
                os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_if_abandoned, daemon=True).start()
    with contextlib.suppress(OSError):
        client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def become(arguments, folder, environment):
    """Do what a new Python would, for a script, ``-m`` or ``-c``."""
    import runpy
    import tempfile
    import types

    import numpy as np
    import torch

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Otherwise all would share the server's random numbers, and its number of threads.
    np.random.seed()
    torch.default_generator.seed()
    if "OMP_NUM_THREADS" in environment:
        torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))

    main = types.ModuleType("__main__")
    sys.modules["__main__"] = main
    first, *rest = arguments
    if first == "-m":
        sys.path[0] = folder
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.path[0] = ""
        sys.argv = [first, *rest[1:]]
        exec(rest[0], vars(main))
    else:
        sys.path[0] = os.path.dirname(os.path.abspath(first))
        sys.argv = arguments
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        become(*serve(sys.argv[2]))
    else:
        run(sys.argv[2], sys.argv[3:])
