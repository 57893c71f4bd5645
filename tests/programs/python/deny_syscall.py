"""Runs a command under a seccomp filter that fails one system call, as container runtimes do.

Usage: deny_syscall.py SYSCALL_NUMBER ERRNO COMMAND...
"""

import ctypes
import os
import struct
import sys

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000


def prctl(option, *arguments):
    words = [ctypes.c_ulong(word) for word in (*arguments, 0, 0, 0)[:4]]
    if ctypes.CDLL(None, use_errno=True).prctl(option, *words) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")


def main():
    syscall, errno, *command = sys.argv[1:]
    steps = [
        (LOAD_WORD, 0, 0, 0),  # The call's number comes first in what a filter sees.
        (JUMP_IF_EQUAL, 0, 1, int(syscall)),
        (RETURN, 0, 0, FAIL | int(errno)),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
