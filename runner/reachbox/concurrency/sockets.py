"""Reading from a socket whose other end is not trusted."""

import asyncio
import socket


async def read_line(connection: socket.socket, limit: int) -> bytes:
    """What arrives up to a final line break, or a little more than ``limit`` bytes if none comes."""
    loop, line = asyncio.get_running_loop(), bytearray()
    while not line.endswith(b"\n") and len(line) <= limit:
        if not (chunk := await loop.sock_recv(connection, 2**16)):
            raise ConnectionResetError("it hung up in the middle of a line")
        line += chunk
    return bytes(line)
