"""A real gRPC server for notes.proto."""

import contextlib
from importlib.resources import files
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

from tests.adapters.peers.notes import REFUSE, SECRET


class GrpcNotes:
    def __init__(self, folder):
        self.descriptor_set = folder / "notes.binpb"
        includes = [f"-I{Path(__file__).parent}", f"-I{files('grpc_tools') / '_proto'}"]
        assert protoc.main(["protoc", *includes, "--include_imports", f"-o{self.descriptor_set}", "notes.proto"]) == 0
        self.types = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(self.descriptor_set.read_bytes()).file:
            self.types.Add(file)
        self.notes, self.metadata, self.seconds_left, self.serving = [], None, None, True

    async def add(self, note, context):
        self.metadata, self.seconds_left = dict(context.invocation_metadata()), context.time_remaining()
        if REFUSE in note.text:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not with {SECRET}")
        if note.text in grpc.StatusCode.__members__:
            await context.abort(grpc.StatusCode[note.text], "Traceback in notes.py:12")
        self.notes.append(note.text)
        note.saw = self.metadata.get("authorization", "")
        return note

    async def check(self, request, context):
        return b"\x08\x01" if self.serving else b"\x08\x02"

    @contextlib.asynccontextmanager
    async def running(self, reflects=True, pem=None):
        note = message_factory.GetMessageClass(self.types.FindMessageTypeByName("notes.Note"))
        server, unary = grpc.aio.server(), grpc.unary_unary_rpc_method_handler
        services = {
            "notes.Notes": {"Add": unary(self.add, note.FromString, note.SerializeToString)},
            "grpc.health.v1.Health": {"Check": unary(self.check)},
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*each) for each in services.items()])
        if reflects:
            reflection.enable_server_reflection(["notes.Notes"], server, self.types)
        if pem:
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            yield port
        finally:
            await server.stop(None)
