"""Both ends of an intercepted connection.

mitmproxy's own TLS addon is never loaded. It has one trust store for all upstreams, where each rule needs its own, and
it holds the options that sign with a compromised public CA's key.
"""

from datetime import date
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import TypeAlias

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from mitmproxy.certs import dummy_cert
from OpenSSL import SSL, crypto  # type: ignore[import-not-found, unused-ignore]

from reachbox_proxy.mitmproxy_compat import expect_host
from reachbox_proxy.policy.requests import is_literal

TlsSession: TypeAlias = SSL.Connection


def facing_script(ca: bytes, host: str) -> TlsSession:
    """``ca`` is the PEM of our key and certificate."""
    connection = SSL.Connection(_impersonating(ca, host, date.today()))
    connection.set_accept_state()
    return connection


def facing_upstream(host: str, private_ca: str) -> TlsSession:
    connection = SSL.Connection(_trusting(private_ca))
    expect_host(connection, host)
    if not is_literal(host):
        connection.set_tlsext_host_name(host.encode())
    connection.set_connect_state()
    return connection


@lru_cache(maxsize=256)
def _impersonating(ca: bytes, host: str, _today: date) -> SSL.Context:
    """The date is in the cache's key so that a long-lived proxy never shows an expired certificate."""
    key = load_pem_private_key(ca, None)
    name = x509.IPAddress(ip_address(host)) if is_literal(host) else x509.DNSName(host)
    context = _context(SSL.TLS_SERVER_METHOD)
    context.use_certificate(dummy_cert(key, x509.load_pem_x509_certificate(ca), host, [name]).to_cryptography())
    context.use_privatekey(key)
    return context


@lru_cache(maxsize=64)
def _trusting(private_ca: str) -> SSL.Context:
    context = _context(SSL.TLS_CLIENT_METHOD)
    context.set_verify(SSL.VERIFY_PEER)
    if not private_ca:
        context.load_verify_locations(Path(certifi.where()))
        return context
    store = context.get_cert_store()
    store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)  # the file may hold an intermediate, or the server's own
    for certificate in x509.load_pem_x509_certificates(private_ca.encode()):
        store.add_cert(crypto.X509.from_cryptography(certificate))
    return context


def _context(method: int) -> SSL.Context:
    """It offers no ALPN, so both ends speak HTTP/1.1."""
    context = SSL.Context(method)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_options(SSL.OP_NO_COMPRESSION | SSL.OP_NO_RENEGOTIATION)
    return context
