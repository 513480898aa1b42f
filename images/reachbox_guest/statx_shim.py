"""Makes `ls` and `stat` work under Debian 12's gVisor, which refuses the flag AT_NO_AUTOMOUNT that they pass to statx.

The flag means nothing there, so programs are given a library whose ``statx`` clears it. An image has no compiler, and
the library is eight instructions, so it is laid out here.
"""

import ctypes
import errno
import os
import struct

from reachbox_guest import side_effects

_PATH = "/dev/.statx.so"  # in the one folder that root can write and a script cannot
_AT_FDCWD, _AT_NO_AUTOMOUNT, _STATX = -100, 0x800, 332
_CODE = (  # return syscall(SYS_statx, folder, path, flags & ~AT_NO_AUTOMOUNT, mask, answer)
    b"\x4d\x89\xc1"  # mov r9, r8
    b"\x49\x89\xc8"  # mov r8, rcx
    b"\x89\xd1"  # mov ecx, edx
    b"\x80\xe5\xf7"  # and ch, ~8
    b"\x48\x89\xf2"  # mov rdx, rsi
    b"\x48\x89\xfe"  # mov rsi, rdi
    b"\xbf\x4c\x01\x00\x00"  # mov edi, 332
    b"\xff\x25\x00\x00\x00\x00"  # jmp to the address that follows, which the loader fills in
)


def install_if_needed() -> None:
    """Call it as root. Every program that this process or a child of it executes then loads the library."""
    if os.uname().machine != "x86_64":
        return
    call, answer = ctypes.CDLL(None, use_errno=True).syscall, ctypes.create_string_buffer(256)
    if call(_STATX, _AT_FDCWD, b"/", _AT_NO_AUTOMOUNT, 0, answer) and ctypes.get_errno() == errno.EINVAL:
        with open(_PATH, "xb") as file:
            file.write(library())
        os.chmod(_PATH, 0o644)
        side_effects.set_for_good(b"LD_PRELOAD", _PATH.encode())


def library() -> bytes:
    """An ELF shared object of one segment, in which each part has 256 bytes."""
    hashes, symbols, names, relocations, dynamic, code, end = range(256, 8 * 256, 256)
    text = b"\0statx\0syscall\0"

    def segment(kind: int, permissions: int, start: int, size: int, alignment: int) -> bytes:
        return struct.pack("<II6Q", kind, permissions, start, start, start, size, size, alignment)

    def function(name: bytes, address: int) -> bytes:
        return struct.pack("<IBBHQQ", text.index(name), 0x12, 0, bool(address), address, 0)

    header = struct.pack("<16sHHI3QI6H", b"\x7fELF\x02\x01\x01", 3, 62, 1, 0, 64, 0, 0, 64, 56, 3, 0, 0, 0)
    # DT_HASH, STRTAB, SYMTAB, RELA, RELASZ, RELAENT, STRSZ and SYMENT
    tags = {4: hashes, 5: names, 6: symbols, 7: relocations, 8: 24, 9: 24, 10: len(text), 11: 24}
    parts = (
        # PT_LOAD, PT_DYNAMIC, and PT_GNU_STACK, without which the stack would become executable
        header + segment(1, 7, 0, end, 4096) + segment(2, 6, dynamic, 256, 8) + segment(0x6474E551, 6, 0, 0, 16),
        struct.pack("<6I", 1, 3, 1, 0, 0, 0),  # one bucket, which holds the first symbol
        bytes(24) + function(b"statx", code) + function(b"syscall", 0),
        text,
        struct.pack("<QIIq", code + len(_CODE), 1, 2, 0),  # R_X86_64_64, of the second symbol
        b"".join(struct.pack("<QQ", *tag) for tag in tags.items()),
        _CODE,
    )
    return b"".join(part.ljust(256, b"\0") for part in parts)
