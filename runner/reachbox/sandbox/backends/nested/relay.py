"""The outer container's end of the attach stream. It gives each link a real socket, and knows nothing of what they say.

It has no capabilities. Whatever is ready leaves in one write, since the engine copies each write twice.
"""

import contextlib
import os
import select
import socket
import struct
from collections import deque

from reachbox.sandbox.backends.nested import frames
from reachbox_guest import wire

_AT_ONCE = socket.MSG_DONTWAIT.value  # the mode of a socket that was passed is its sender's to change
_RIGHTS = socket.SOL_SOCKET, socket.SCM_RIGHTS
_STREAM, _PACKETS = socket.SOCK_STREAM.value, socket.SOCK_SEQPACKET.value
_ONE_DESCRIPTOR = socket.CMSG_LEN(4)
_MAX_EVENTS = 16  # so that a run with many busy connections cannot keep the others waiting long


class _RelayedSocket:
    def __init__(self, number: int, sock: socket.socket, kind: int, parent: "_RelayedSocket | None") -> None:
        self.number, self.socket, self.has_packets, self.parent = number, sock, kind == _PACKETS, parent
        self.window = frames.Window(number)
        self.unsent: deque[tuple[memoryview, int, list[socket.socket]]] = deque()  # the rest, its whole size, sockets
        self.passed = self.events = 0
        self.reading = True
        self.finished = self.closed = False  # by the runner; each takes effect once all is sent
        self.refused = False  # its peer takes no more

    @property
    def may_read(self) -> bool:
        return self.reading and self.window.credit > 0 and self.passed < frames.MAX_PASSED


class SocketRelay:
    def __init__(self, incoming: int, outgoing: int, sockets: dict[int, socket.socket]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._frames = wire.Frames(frames.MAX_FRAME)
        self._buffer = memoryview(bytearray(wire.CHUNK))
        self._backlog = bytearray()
        self._by_number: dict[int, _RelayedSocket] = {}
        self._by_descriptor: dict[int, _RelayedSocket] = {}
        self._last_number = 1
        self._poll = select.epoll()
        self._poll.register(incoming, select.EPOLLIN)
        self._first = [self._add(number, sock, _PACKETS) for number, sock in sockets.items()]

    def serve(self) -> None:
        """Until the runner hangs up, or the peer of one of the first sockets does."""
        with self._poll, contextlib.suppress(ConnectionError):
            while all(end.reading for end in self._first):
                for descriptor, events in self._poll.poll(maxevents=_MAX_EVENTS):
                    if descriptor == self._incoming:
                        self._hear()
                    elif end := self._by_descriptor.get(descriptor):
                        if events != select.EPOLLOUT and end.may_read:
                            self._read(end)
                        self._advance(end)
                self._flush()
        for end in self._by_number.values():
            end.socket.close()

    def _hear(self) -> None:
        if not (size := os.readv(self._incoming, [self._buffer])):
            raise ConnectionError
        self._frames.feed(self._buffer[:size])
        while frame := self._frames.next():
            number, body = frames.split(frame[1])
            end, far_ends = self._by_number.get(number), []
            if frame[0] == frames.PASS:
                links, body = frames.passed(body)
                for new, kind in links:
                    near, far = socket.socketpair(type=kind)
                    self._add(new, near, kind)
                    far_ends.append(far)
            if not end:  # it has closed, and the runner is about to hear so
                _close_all(far_ends)
                continue
            if frame[0] in (frames.DATA, frames.PASS):
                end.unsent.append((memoryview(body), len(body), far_ends))
            elif frame[0] == frames.CREDIT:
                end.window.credit += frames.NUMBER.unpack(body)[0]
            elif frame[0] == frames.FINISH:
                end.finished = True
            else:
                end.closed, end.reading = True, False
            self._advance(end)

    def _read(self, end: _RelayedSocket) -> None:
        try:
            size, rights, _, _ = end.socket.recvmsg_into([self._buffer], _ONE_DESCRIPTOR * end.has_packets, _AT_ONCE)
        except (BlockingIOError, ConnectionResetError):  # what the peer said last comes after the second
            return
        except OSError:
            size, rights = 0, []
        if rights and (connection := _connection(rights[0][2])):
            self._last_number += 2
            self._add(self._last_number, connection, _STREAM, end)
            end.passed += 1
            self._send(frames.PASS, end, frames.passing([(self._last_number, _STREAM)], b""))
        elif size:
            end.window.credit -= frames.cost(size)
            self._send(frames.DATA, end, self._buffer[:size])
        else:
            end.reading = False
            self._send(frames.FINISH, end)

    def _advance(self, end: _RelayedSocket) -> None:
        """Write what it will take, and then wait for whatever it needs next."""
        while end.unsent and self._write(end):
            pass
        if not end.unsent:
            if end.closed or (end.refused and not end.reading):
                return self._remove(end)
            if end.finished:
                end.finished = False
                with contextlib.suppress(OSError):
                    end.socket.shutdown(socket.SHUT_WR)
        events = select.EPOLLIN * end.may_read | select.EPOLLOUT * bool(end.unsent)
        if events != end.events:
            if not events:  # or a hang-up would be reported again and again
                self._poll.unregister(end.socket)
            else:
                (self._poll.modify if end.events else self._poll.register)(end.socket, events)
            end.events = events
        return None

    def _write(self, end: _RelayedSocket) -> bool:
        """Whether a whole piece has gone."""
        data, size, far_ends = end.unsent[0]
        rights = [(*_RIGHTS, b"".join(struct.pack("i", far.fileno()) for far in far_ends))] if far_ends else []
        try:
            if (sent := end.socket.sendmsg([data], rights, _AT_ONCE)) < len(data):
                end.unsent[0] = data[sent:], size, far_ends
                return False
        except BlockingIOError:
            return False
        except OSError:
            end.refused = True
        end.unsent.popleft()
        _close_all(far_ends)
        if granted := end.window.take(size):
            self._send(frames.CREDIT, end, frames.NUMBER.pack(granted))
        return True

    def _add(self, number: int, sock: socket.socket, kind: int, parent: _RelayedSocket | None = None) -> _RelayedSocket:
        end = self._by_number[number] = self._by_descriptor[sock.fileno()] = _RelayedSocket(number, sock, kind, parent)
        self._advance(end)
        return end

    def _remove(self, end: _RelayedSocket) -> None:
        del self._by_number[end.number], self._by_descriptor[end.socket.fileno()]
        if end.events and end.parent:  # closing does this too, unless whoever passed it has kept a copy
            self._poll.unregister(end.socket)
        end.socket.close()
        if not end.closed:
            self._send(frames.CLOSE, end)
        if end.parent and end.parent.number in self._by_number:
            end.parent.passed -= 1
            self._advance(end.parent)

    def _send(self, kind: int, end: _RelayedSocket, body: bytes | memoryview = b"") -> None:
        self._backlog += frames.frame(kind, end.number, body)
        if len(self._backlog) >= wire.CHUNK:
            self._flush()

    def _flush(self) -> None:
        """This may block, but never on one link: the runner takes in whatever it has given credit for."""
        while self._backlog:
            del self._backlog[: os.write(self._outgoing, self._backlog)]


def _connection(right: bytes) -> socket.socket | None:
    """Anything but a stream socket is dropped."""
    (descriptor,) = struct.unpack("i", right)
    try:
        sock = socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        return None
    if sock.type != _STREAM:
        sock.close()
        return None
    if sock.family != socket.AF_UNIX:
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _close_all(sockets: list[socket.socket]) -> None:
    for sock in sockets:
        sock.close()
