"""Reads the broker's URL. Given it, Celery would verify no certificate, and prefer CELERY_BROKER_URL to it."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from reachbox.errors import ConfigError

_VERIFIED = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_ca_path",
    "ssl_ca_data",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "ssl_ciphers",
)


def connection_options(url: str) -> dict[str, Any]:
    """For kombu. No error quotes the URL: where a password is badly escaped, any part of it may be the password."""
    try:
        parts = urlsplit(url)
        where = {"hostname": parts.hostname, "port": parts.port, "virtual_host": str(int(parts.path.strip("/") or 0))}
        if not parts.hostname or parts.fragment:
            raise ValueError
    except ValueError:
        raise ConfigError(
            "the broker's URL must look like redis://:PASSWORD@HOST:6379/0; percent-encode its password"
        ) from None
    options = dict(parse_qsl(parts.query))
    if options and parts.scheme != "rediss":
        raise ConfigError("the broker's URL takes options only for TLS; start it with rediss://, or remove them")
    who = {"userid": unquote(parts.username or "") or None, "password": unquote(parts.password or "") or None}
    return {"transport": "redis", **where, **who, "ssl": parts.scheme == "rediss" and _tls(options)}


def _tls(options: dict[str, str]) -> dict[str, Any]:
    needs, checks = options.pop("ssl_cert_reqs", "required"), options.pop("ssl_check_hostname", "true")
    if needs.lower() not in ("required", "cert_required") or checks.lower() not in ("true", "yes", "1"):
        raise ConfigError(
            "the broker's certificate and host name are always verified; "
            "remove ssl_cert_reqs and ssl_check_hostname from its URL, and name a private CA with ?ssl_ca_certs=FILE"
        )
    if options.keys() - {*_TLS_OPTIONS}:
        raise ConfigError(f"the broker's URL has an unknown option; it takes {', '.join(_TLS_OPTIONS)}")
    if ca := options.get("ssl_ca_certs"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca)
        except OSError as error:
            raise ConfigError(f"the broker's ssl_ca_certs {ca} is no readable PEM file: {error.strerror}") from None
    return {**options, **_VERIFIED}
