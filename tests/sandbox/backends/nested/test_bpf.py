"""The outer container's own compiler of the seccomp list, against libseccomp."""

import ctypes
import os
import random
import struct

import pytest

from reachbox import Unavailable
from reachbox.sandbox.backends import seccomp
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox.sandbox.backends.nested import syscall_numbers
from reachbox.sandbox.backends.nested.bpf import FilterAssembler
from reachbox_guest import syscalls

RULES = (*seccomp.CONDITIONAL, *seccomp.REFUSED)
NAMES = {*seccomp.ALLOWED, *seccomp.FORBIDDEN, *(name for name, _ in RULES), *syscalls.UNWRAPPED}


def verdict(program, architecture, number, arguments):
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments)
    at = value = 0
    while True:
        operation, if_true, if_false, constant = struct.unpack_from("<HBBI", program, 8 * at)
        at += 1
        if operation == 0x06:
            return constant
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, constant)
        elif operation == 0x54:
            value &= constant
        elif operation == 0x05:
            at += constant
        else:
            holds = {0x15: value == constant, 0x25: value > constant, 0x35: value >= constant}[operation]
            at += if_true if holds else if_false


@pytest.mark.parametrize("machine", syscall_numbers.ARCHITECTURES)
def test_every_call_of_the_list_has_the_number_that_libseccomp_gives_it(machine):
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    architecture = ctypes.c_uint32(syscall_numbers.ARCHITECTURES[machine][0])
    known = {name: resolve(architecture, name.encode()) for name in NAMES}
    ours = {name: number for name, number in syscall_numbers.numbers(machine).items() if known[name] != -1}
    assert ours == {name: number for name, number in known.items() if number >= 0}


def test_both_compilers_give_every_call_the_same_verdict():
    machine, chance = os.uname().machine, random.Random(0)
    own, numbers = syscall_numbers.ARCHITECTURES[machine][0], syscall_numbers.numbers(machine)
    library = Libseccomp()
    unknown = {number for name, number in numbers.items() if library._resolve(name) < 0}
    calls = [(own, number, [0] * 6) for number in {*range(600), 2**32 - 1} - unknown]
    calls += [(0x40000003, number, [0] * 6) for number in range(0, 400, 7)]
    calls += [(own, 0x40000000 + number, [0] * 6) for number in range(0, 400, 7) if machine == "x86_64"]
    values = [*range(70), *(1 << bit for bit in range(64)), *(2**32 + low for low in (1, 2, 16, 40))]
    for name in sorted({name for name, _ in RULES}):
        calls += [(own, numbers[name], [first, 0, third, 0, 0, 0]) for first in values for third in (0, 9, 32, 2**32)]
        calls += [(own, numbers[name], [chance.getrandbits(64) for _ in range(6)]) for _ in range(200)]
    ours, theirs = FilterAssembler().compile(), library.compile()
    assert [call for call in calls if verdict(ours, *call) != verdict(theirs, *call)] == []


def test_a_machine_that_it_does_not_know_is_refused():
    with pytest.raises(Unavailable, match="no seccomp filter for s390x"):
        FilterAssembler("s390x")
