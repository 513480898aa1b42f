"""Where this user's packages come from: the indexes, proxy and certificates that pip or uv is set to use.

uv installs on the host and pip in an image. Neither reads the other's settings, so both are read here.
"""

import configparser
import contextlib
import netrc
import os
import re
import ssl
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies_environment, url2pathname

import certifi
import platformdirs

from reachbox.errors import Unavailable

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:\[]*:(?!\d+/)\S*|[^/\s]*)@")  # a password may have an unescaped slash
_PROXY_KINDS = ("http", "https", "all", "no")


@dataclass(frozen=True, repr=False)  # the addresses may hold passwords
class Indexes:
    default: str = ""
    extra: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # folders and pages that list wheels
    no_index: bool = False
    insecure_hosts: list[str] = field(default_factory=list)
    proxies: dict[str, str] = field(default_factory=dict)
    ca: str = ""  # a file or folder that pip trusts besides the system's store
    client_certificate: str = ""
    for_uv: dict[str, str] = field(default_factory=dict)  # variables for what only pip was told

    @classmethod
    def of_user(cls) -> "Indexes":
        """Where the two name different default indexes, a variable wins over a file, and then uv over pip."""
        try:
            uv = _uv_indexes()
        except (TypeError, AttributeError):
            raise Unavailable("an index in uv.toml is not written as uv expects; check it with: uv pip list") from None
        pip, variables = _pip_options(), os.environ
        named_to_uv = variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")
        use_pips = pip.get("index-url") and not named_to_uv and (variables.get("PIP_INDEX_URL") or not uv.default)
        default = _located(pip["index-url"]) if use_pips else ""
        extra, links = (_present(pip.get(name, "").split()) for name in ("extra-index-url", "find-links"))
        insecure = pip.get("trusted-host", "").split()
        bundles = (pip.get("cert"), *map(variables.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")))
        has_store = sys.platform != "linux" or any(Path("/etc/ssl/certs").glob("*"))
        ca, client = _file(next(filter(None, bundles), "")), _file(pip.get("client-cert", ""))
        proxies = {
            f"{kind.upper()}_PROXY": url for kind, url in getproxies_environment().items() if kind in _PROXY_KINDS
        }
        if proxy := pip.get("proxy"):
            proxies |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy if "://" in proxy else f"http://{proxy}")

        def added(name: str, values: list[str], separator: str = " ") -> dict[str, str]:
            return {name: separator.join(filter(None, (variables.get(name), *values)))}

        unless_set = {
            "UV_INDEX_STRATEGY": "unsafe-first-match" if extra else "",  # as pip, look on if an index lacks a version
            "UV_KEYRING_PROVIDER": "subprocess" if pip.get("keyring-provider") in ("import", "subprocess") else "",
            "UV_SYSTEM_CERTS": "true" * has_store,  # pip trusts what the system does
            "SSL_CLIENT_CERT": client,
        }
        for_uv = {name: value for name, value in unless_set.items() if name not in variables}
        for_uv |= {"UV_DEFAULT_INDEX": default, **proxies}
        for_uv |= added("UV_EXTRA_INDEX_URL", extra) | added("UV_FIND_LINKS", links, ",")
        for_uv |= added("UV_INSECURE_HOST", insecure)
        return cls(
            default=default or uv.default,
            extra=[*uv.extra, *extra],
            links=[*uv.links, *links],
            no_index=uv.no_index or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
            insecure_hosts=[*uv.insecure_hosts, *insecure],
            proxies=proxies,
            ca=ca,
            client_certificate=variables.get("SSL_CLIENT_CERT") or client,
            for_uv={name: value for name, value in for_uv.items() if value},
        )

    @property
    def addresses(self) -> list[str]:
        return [*filter(None, (self.default, *self.extra)), *self.links] if not self.no_index else self.links

    def key(self) -> bytes:
        """Another index may have another package of the same name. Another password does not."""
        return _CREDENTIALS.sub("", " ".join(self.addresses)).encode()

    def authorities(self) -> bytes:
        """All that pip would trust on this host, in PEM: the user's CA, the system's store, and the public ones."""
        system = "".join(map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True)))
        named = filter(Path.is_file, Path(self.ca).iterdir()) if os.path.isdir(self.ca) else filter(None, [self.ca])
        return b"\n".join((*map(certificate, (*named, certifi.where())), system.encode()))

    def scrubbed(self, text: str) -> str:
        """An installer's output, fit to be shown."""
        text = _CREDENTIALS.sub("****@", text)
        for address in (*map(with_login, self.addresses), *self.proxies.values()):
            if login := _CREDENTIALS.search(address):
                user, _, password = login[0].removesuffix("@").partition(":")
                for secret in {password or user, unquote(password or user)}:
                    text = text.replace(secret, "****") if len(secret) > 3 else text
        return text


def certificate(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Unavailable(f"cannot read {path}, a certificate that pip or uv is set to use: {error.strerror}") from None


def local_path(address: str) -> Path | None:
    if address.startswith("file:"):
        return Path(url2pathname(urlsplit(address).path))
    return None


def with_login(address: str) -> str:
    """With the login that the user's netrc file has for its host, for an installer that cannot see that file."""
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        host = urlsplit(address).hostname
        if host and (
            entry := netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).authenticators(host)
        ):
            return _logged_in(address, entry[0], entry[2])
    return address


def _logged_in(address: str, user: str, password: str) -> str:
    if not (user or password) or _CREDENTIALS.search(address):
        return address
    return address.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _pip_options() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    for file in _pip_files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # its message would quote the line, password and all
            raise Unavailable(f"pip's settings in {file} cannot be read; check them with: pip config list") from None
    found = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    # As for pip, an empty value is no value, and a blank one clears an earlier one.
    return {name.lower().replace("_", "-").removeprefix("--"): value.strip() for name, value in found if value}


def _pip_files() -> Iterator[Path]:
    """In pip's order: a later one overrides an earlier one."""
    named, name = os.environ.get("PIP_CONFIG_FILE"), "pip.ini" if sys.platform == "win32" else "pip.conf"
    if named == os.devnull:
        return
    for folder in platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep):
        yield Path(folder, name)
    yield Path("/etc", name)
    if not (named and os.path.exists(named)):
        yield Path(os.path.expanduser("~"), "pip" if sys.platform == "win32" else ".pip", name)
        own = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
        yield (own if sys.platform != "darwin" or own.is_dir() else Path.home() / ".config/pip") / name
    yield Path(sys.prefix, name)
    if named:
        yield Path(named)


def _uv_indexes() -> Indexes:
    def listed(name: str, separator: str | None = None) -> list[str]:
        return [*filter(None, os.environ.get(name, "").split(separator))]

    def named(text: str) -> dict[str, Any]:
        match = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", text)
        return {"name": match[1], "url": match[2]} if match else {}

    from_variables = {
        "index": [
            *map(named, listed("UV_INDEX")),
            *(named(one) | {"default": True} for one in listed("UV_DEFAULT_INDEX")),
        ],
        "index-url": os.environ.get("UV_INDEX_URL"),
        "extra-index-url": listed("UV_EXTRA_INDEX_URL"),
        "find-links": listed("UV_FIND_LINKS", ","),
        "allow-insecure-host": listed("UV_INSECURE_HOST"),
    }
    defaults, extra, links, insecure = (list[str]() for _ in range(4))
    no_index = False
    for folder, table in ((Path(), from_variables), *_uv_tables()):
        for index in table.get("index", ()):
            variable = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name") or "").upper()
            login = (os.environ.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD"))
            kind = links if index.get("format") == "flat" else defaults if index.get("default") else extra
            if not index.get("explicit"):
                kind.append(_logged_in(_located(index.get("url", ""), folder), *login))
        defaults += [_located(address, folder) for address in filter(None, [table.get("index-url")])]
        extra += [_located(address, folder) for address in table.get("extra-index-url", ())]
        links += [_located(address, folder) for address in table.get("find-links", ())]
        insecure += [host.rpartition("://")[2] for host in table.get("allow-insecure-host", ())]
        no_index = no_index or bool(table.get("no-index"))
    return Indexes(next(iter(defaults), ""), extra, links, no_index, insecure)


def _uv_tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """The user's and then the system's, each with the folder that its paths start from."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        files = []
    elif sys.platform == "win32":
        files = [Path(os.environ.get(name, ""), "uv/uv.toml") for name in ("APPDATA", "PROGRAMDATA")]
    else:
        own = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        folders = (own, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc")
        files = [Path(folder, "uv/uv.toml") for folder in folders]
    for file in filter(os.path.isfile, dict.fromkeys(files)):
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise Unavailable(f"uv's settings in {file} cannot be read: {error}") from None
        yield file.parent, table.get("pip", {})
        yield file.parent, table


def _located(address: str, folder: Path = Path()) -> str:
    """A path becomes a URL, which means the same in any working directory and has no space or comma in it."""
    return address if "://" in address else (folder / os.path.expanduser(address)).absolute().as_uri()


def _present(addresses: list[str]) -> list[str]:
    """pip passes over a folder that does not exist, where uv would fail."""
    return [one for one in map(_located, addresses) if not (path := local_path(one)) or path.exists()]


def _file(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))
