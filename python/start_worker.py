"""What the daemon runs for each instance of a Python model."""

import ctypes
import json
import os
import signal
import socket
import struct
import sys
import traceback

LIBC = ctypes.CDLL(None)
PR_SET_PDEATHSIG, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 1, -1, -3


def refuse(reason: str) -> None:
    """Sends a failure as the channel would, which itself needs what is missing."""
    file = LIBC.memfd_create(b"quern", 0)
    end = os.write(file, json.dumps({"failure": f"{sys.executable} {reason}"}).encode())
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", file)
    socket.socket(fileno=3).sendmsg([struct.pack("<qq", 0, end)], [rights])


def main() -> None:
    # It must keep none of the daemon's ports or locks, and must not outlive it even if it hangs.
    os.closerange(5, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # By default each large array goes back to the system, and the next one pays for its pages.
    LIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    LIBC.mallopt(M_TRIM_THRESHOLD, 64 << 20)
    if sys.version_info < (3, 10):  # noqa: UP036 (the operator chooses the interpreter)
        return refuse("is older than Python 3.10")
    try:
        from quern_worker import channel, hosting
    except ImportError as error:
        return refuse(f"cannot run a model: {error}")
    channel.connect()
    return hosting.run()


if __name__ == "__main__":
    status = 0
    try:
        main()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    except BaseException:
        traceback.print_exc()
        status = 1
    # A thread that the model has left running would keep the process alive.
    os._exit(status)
