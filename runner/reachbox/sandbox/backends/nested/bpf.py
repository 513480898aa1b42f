"""Compiles the seccomp list as libseccomp does, since an image need not have that."""

import os
import struct

from reachbox.errors import Unavailable
from reachbox.sandbox.backends import seccomp
from reachbox.sandbox.backends.nested import syscall_numbers

_KILL, _ALLOW, _ERRNO = 0, 0x7FFF0000, 0x00050000
_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # where a filter finds each
_X32 = 0x40000000  # calls from here on are another interface's

Code = list[tuple[int, int, int, int]]  # an operation, how many to skip if it is true and if false, and a constant


class FilterAssembler:
    def __init__(self, machine: str = "") -> None:
        machine = machine or os.uname().machine
        if machine not in syscall_numbers.ARCHITECTURES:
            raise Unavailable(f"it has no seccomp filter for {machine}; use the docker backend")
        self._architecture = syscall_numbers.ARCHITECTURES[machine][0]
        self._numbers = syscall_numbers.numbers(machine)

    def number(self, name: str) -> int:
        return self._numbers[name]

    def compile(self) -> bytes:
        """A BPF program. A call made through another architecture's interface kills its thread."""
        unknown, refused = _ERRNO | seccomp.ENOSYS, _ERRNO | seccomp.EPERM
        verdicts = {name: _return(_ALLOW) for name in seccomp.ALLOWED}
        verdicts |= {name: _return(refused) for name in seccomp.FORBIDDEN}
        for action, rules in ((refused, seccomp.REFUSED), (_ALLOW, seccomp.CONDITIONAL)):
            for name, conditions in rules:
                verdicts[name] = _when(conditions, action) + verdicts.get(name, _return(unknown))
        by_number = {self._numbers[name]: code for name, code in verdicts.items() if name in self._numbers}
        ranges: list[tuple[int, Code]] = []
        for number in range(max(by_number) + 2):
            if (code := by_number.get(number, _return(unknown))) != (ranges and ranges[-1][1]):
                ranges.append((number, code))
        ranges += (_X32, _return(_KILL)), (2**32 - 1, _return(unknown))
        program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, self._architecture), *_return(_KILL)]
        program += (_LOAD, 0, 0, _NUMBER), *_search(ranges)
        return b"".join(struct.pack("<HBBI", *instruction) for instruction in program)


def _return(action: int) -> Code:
    return [(_RETURN, 0, 0, action)]


def _when(conditions: tuple[tuple[int, int, int], ...], action: int) -> Code:
    """It goes on to whatever follows unless all of them hold. Every mask lies in an argument's lower half."""
    code = _return(action)
    for index, mask, value in conditions:
        code = [(_LOAD, 0, 0, _ARGUMENTS + 8 * index), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(code), value), *code]
    return code


def _search(ranges: list[tuple[int, Code]]) -> Code:
    """A binary search among ranges of calls, each given by its first number."""
    if len(ranges) == 1:
        return ranges[0][1]
    middle = len(ranges) // 2
    below, first = _search(ranges[:middle]), ranges[middle][0]
    near = [(_IF_AT_LEAST, len(below), 0, first)]
    far = [(_IF_AT_LEAST, 0, 1, first), (_JUMP, 0, 0, len(below))]
    return (near if len(below) < 256 else far) + below + _search(ranges[middle:])
