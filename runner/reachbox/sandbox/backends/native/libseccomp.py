"""Compiles the seccomp list for this machine's architecture, and looks system calls up by name."""

import ctypes
import os

from reachbox.errors import Unavailable
from reachbox.sandbox.backends import seccomp
from reachbox_guest import syscalls

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_OPTIMIZE, _BINARY_TREE = 8, 2


class _ArgumentFilter(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64))


class Libseccomp:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libseccomp.so.2")
        except OSError:
            raise Unavailable("libseccomp is missing; install it (apt install libseccomp2)") from None
        self._library.seccomp_init.restype = ctypes.c_void_p

    def number(self, name: str) -> int:
        if (number := self._resolve(name)) < 0:
            raise Unavailable(f"this libseccomp does not know {name}; upgrade it to 2.5.2 or newer")
        return number

    def compile(self) -> bytes:
        """A BPF program. A call made through another architecture's interface kills its thread."""
        library = self._library
        context = ctypes.c_void_p(library.seccomp_init(_ERRNO | seccomp.ENOSYS))
        library.seccomp_attr_set(context, _OPTIMIZE, _BINARY_TREE)
        rules = (
            *((_ALLOW, name, ()) for name in seccomp.ALLOWED),
            *((_ALLOW, name, conditions) for name, conditions in seccomp.CONDITIONAL),
            *((_ERRNO | seccomp.EPERM, name, ()) for name in seccomp.FORBIDDEN),
            *((_ERRNO | seccomp.EPERM, name, conditions) for name, conditions in seccomp.REFUSED),
        )
        for action, name, conditions in rules:
            if (number := self._resolve(name)) >= 0:  # an architecture lacks many; those stay denied
                array = (_ArgumentFilter * len(conditions))(
                    *(_ArgumentFilter(i, _MASKED_EQUAL, m, v) for i, m, v in conditions)
                )
                _check(library.seccomp_rule_add_array(context, action, number, len(conditions), array), name)
        with open(syscalls.memfd_create("filter"), "rb") as program:
            _check(library.seccomp_export_bpf(context, program.fileno()), "the filter")
            library.seccomp_release(context)
            program.seek(0)
            return program.read()

    def _resolve(self, name: str) -> int:
        return int(self._library.seccomp_syscall_resolve_name(name.encode()))


def _check(result: int, what: str) -> None:
    if result < 0:
        raise Unavailable(f"libseccomp could not compile {what}: {os.strerror(-result)}")
