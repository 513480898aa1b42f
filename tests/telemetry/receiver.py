"""An OTLP receiver for both transports, built on OpenTelemetry's own protobufs and gRPC service."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services


class Receiver(services.TraceServiceServicer):
    def __init__(self):
        self.batches, self.headers, self.url = [], {}, None

    def Export(self, request, context):
        self.take(request, context.invocation_metadata())
        return messages.ExportTraceServiceResponse()

    def take(self, request, headers):
        self.batches += request.resource_spans
        self.headers |= {name.lower(): value for name, value in headers}

    @property
    def spans(self):
        return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@contextlib.contextmanager
def receiving(protocol="http/protobuf"):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                receiver.take(messages.ExportTraceServiceRequest.FromString(body), self.headers.items())
            self.send_response_only(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with contextlib.ExitStack() as stack:
        if protocol == "grpc":
            server = grpc.server(stack.enter_context(ThreadPoolExecutor(1)))
            services.add_TraceServiceServicer_to_server(receiver, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(lambda: server.stop(None).wait())
        else:
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            port = server.server_port
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            stack.callback(server.shutdown)
        receiver.url = f"http://127.0.0.1:{port}"
        yield receiver
