"""Stands between an adapter and its real server, and loses the answer to a request that holds a marked word."""

import asyncio
import contextlib

from tests.adapters.peers.notes import CUT, STALL


class Relay:
    def __init__(self, target, port=0):
        self._target, self.port, self._writers = target, port, []
        self.connections = self.marked = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self.close()
        await self.closed()

    def close(self):
        self._server.close()
        self.hang_up()

    def hang_up(self):
        for writer in self._writers:
            writer.transport.abort()

    async def closed(self):
        """Waits until the clients' sockets have been told of a hang-up."""
        closing = [writer.wait_closed() for writer in self._writers if writer.is_closing()]
        await asyncio.gather(*closing, return_exceptions=True)

    async def _serve(self, client_in, client_out):
        self.connections += 1
        if isinstance(self._target, int):
            server_in, server_out = await asyncio.open_connection("127.0.0.1", self._target)
        else:
            server_in, server_out = await asyncio.open_unix_connection(self._target)
        self._writers += [client_out, server_out]
        words = set()

        async def up():
            with contextlib.closing(server_out), contextlib.suppress(OSError):
                while data := await client_in.read(65536):
                    found = {word for word in (STALL, CUT) if word.encode() in data}
                    self.marked += bool(found - words)
                    words.update(found)
                    server_out.write(data)

        async def down():
            with contextlib.closing(client_out), contextlib.suppress(OSError):
                while (data := await server_in.read(65536)) and CUT not in words:
                    if STALL not in words:
                        client_out.write(data)

        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(up(), down())
