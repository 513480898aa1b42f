"""The upstream and the baseline that the egress benchmark measures against. Both listen on loopback only."""

import asyncio
import ssl
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from reachbox.benchmarks.processes import Service, free_port
from reachbox.egress.proxy import ca
from reachbox.egress.proxy.environment import proxy_python
from reachbox_proxy.policy.requests import is_literal

# Not 127.0.0.1, which a container takes for itself and never sends to the proxy.
HOST = "127.0.0.2"
_BLOCK = bytes(2**18)


def write_certificates(folder: Path, names: Sequence[str]) -> tuple[Path, Path]:
    """The files of a new private CA's certificate, and of a server's key and certificate for ``names``."""
    pem = ca.create("Private CA")
    issuer, ca_key = x509.load_pem_x509_certificate(pem), load_pem_private_key(pem, None)
    assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(1)
    subjects = [x509.IPAddress(ip_address(name)) if is_literal(name) else x509.DNSName(name) for name in names]
    certificate = (
        x509.CertificateBuilder(issuer.subject, x509.Name([]), key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(subjects), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    (folder / "ca.pem").write_bytes(ca.certificates(pem))
    (folder / "server.pem").write_bytes(ca.as_pem(key, certificate))
    return folder / "ca.pem", folder / "server.pem"


@contextmanager
def upstream(certificate: Path) -> Iterator[int]:
    """The port of an HTTPS server that answers ``GET /N`` with N bytes."""
    port = free_port(HOST)
    with Service.running([sys.executable, "-m", __name__, str(certificate), str(port)], (HOST, port)):
        yield port


@contextmanager
def bare_mitmproxy(folder: Path, upstream_ca: Path) -> Iterator[tuple[int, Path]]:
    """The port and the CA file of a stock mitmdump that streams, with no addon of ours."""
    port = free_port(HOST)
    settings = {
        "confdir": folder,
        "listen_host": HOST,
        "listen_port": port,
        "http2": "false",
        "stream_large_bodies": "1m",
        "ssl_verify_upstream_trusted_ca": upstream_ca,
    }
    words = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    with Service.running([str(proxy_python().with_name("mitmdump")), "--quiet", *words], (HOST, port)):
        yield port, folder / "mitmproxy-ca-cert.pem"


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, EOFError):
        while True:
            size = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
            whole, rest = divmod(size, len(_BLOCK))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (size, _BLOCK[:rest]))
            for _ in range(whole):
                writer.write(_BLOCK)
                await writer.drain()
    writer.close()


async def _serve(certificate: str, port: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    await (await asyncio.start_server(_answer, HOST, int(port), ssl=tls)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
