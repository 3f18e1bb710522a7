"""On the path of a Python on Linux, takes away what macOS lacks. `make newest` uses it."""

import fcntl
import multiprocessing.context
import os
import select
import socket
import sys

_ABSENT = {
    os: """O_PATH O_TMPFILE getxattr listxattr memfd_create pidfd_open pipe2 posix_fallocate removexattr
           sched_getaffinity sched_setaffinity setxattr waitid""",
    fcntl: "F_GETLEASE F_OFD_GETLK F_SETLEASE F_SETSIG",
    select: "epoll",
    socket: "MSG_CMSG_CLOEXEC MSG_NOSIGNAL SOCK_SEQPACKET SO_PEERCRED",
}
for module, names in _ABSENT.items():
    for name in names.split():
        vars(module).pop(name, None)


def _refuse(event, arguments):
    if event in ("open", "os.listdir"):
        is_absent = str(arguments[0]).startswith(("/proc", "/sys"))
    else:
        is_absent = event in ("socket.bind", "socket.connect") and arguments[1][:1] in (b"\0", "\0")
    if is_absent and sys._getframe(1).f_globals.get("__name__", "").startswith("penlight"):
        raise AssertionError(f"macOS has no such thing: {event} {arguments}")


sys.addaudithook(_refuse)
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
