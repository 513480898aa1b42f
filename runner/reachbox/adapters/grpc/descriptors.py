"""Finds a method's message types, in a descriptor set or by asking the server."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

Files = dict[str, FileDescriptorProto]
Metadata = Sequence[tuple[str, str]]


def read_set(path: Path) -> DescriptorPool:
    try:
        return _pool({file.name: file for file in FileDescriptorSet.FromString(path.read_bytes()).file})
    except (OSError, DecodeError, CycleError, KeyError, TypeError):
        advice = "make it with protoc --include_imports --descriptor_set_out"
        raise ValueError(f"{path} is not a whole descriptor set; {advice}") from None


def find_method(pool: DescriptorPool, name: str) -> MethodDescriptor:
    try:
        method: MethodDescriptor = pool.FindMethodByName(name.replace("/", "."))
    except KeyError:
        raise ValueError(f"there is no method {name}") from None
    if method.client_streaming or method.server_streaming:
        raise ValueError(f"{name} streams, and only unary methods can be called")
    return method


async def reflect(channel: grpc.aio.Channel, service: str, metadata: Metadata) -> DescriptorPool:
    files = await _ask(channel, metadata, file_containing_symbol=service)
    asked: set[str] = set()
    while missing := {name for file in files.values() for name in file.dependency} - files.keys() - asked:
        asked.add(name := missing.pop())
        files |= await _ask(channel, metadata, file_by_filename=name)
    try:
        return _pool(files)
    except (CycleError, KeyError, TypeError):
        raise ValueError("the upstream's description of itself is incomplete") from None


async def _ask(channel: grpc.aio.Channel, metadata: Metadata, **question: Any) -> Files:
    for version in ("v1", "v1alpha"):  # their messages are the same
        ask: Any = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            ServerReflectionRequest.SerializeToString,
            ServerReflectionResponse.FromString,
        )
        stream = ask(iter([ServerReflectionRequest(**question)]), metadata=metadata)
        try:
            found = [raw async for reply in stream for raw in reply.file_descriptor_response.file_descriptor_proto]
        except grpc.aio.AioRpcError:
            continue  # the code varies with whether the refusal comes before the question is written
        finally:
            stream.cancel()
        return {file.name: file for file in map(FileDescriptorProto.FromString, found)}
    raise ValueError("the upstream does not answer reflection, so its connection needs a descriptor_set")


def _pool(files: Files) -> DescriptorPool:
    pool = DescriptorPool()
    for name in TopologicalSorter({name: file.dependency for name, file in files.items()}).static_order():
        pool.Add(files[name])
    return pool
