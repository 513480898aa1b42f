"""Which parts of the host's system folders a run sees: programs, and what they need to run.

Folders such as /usr/lib and /usr/share also hold unit files, web roots and whole applications, so of those only the
names listed here show. The lists cover the layouts of Debian, Ubuntu, Fedora and Arch, and of a conda environment.
"""

import functools
import glob
import os
import re
import stat
from collections.abc import Iterator

WHOLE = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/include", "/etc/alternatives", "/etc/fonts")
FILTERED = {
    **dict.fromkeys(("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/lib"), "lib"),
    **dict.fromkeys(("/usr/share", "/usr/local/share"), "share"),
}

# In these names, * stands for any text and # for a digit.
_LANGUAGES = """
R awk dotnet erlang gawk gcc go go-1.* golang guile julia lua luajit-* mono node-#* node_modules node_modules_* nodejs
ocaml octave perl perl5 ruby tcl#* tcltk tk#*
"""
_TOOLS = """
GraphicsMagick-* ImageMagick-* cmake cmake-#* file ghostscript git-core gnuplot graphviz groff libreoffice p11-kit
pkgconfig postgresql valgrind vim
"""
_SHOWN = {
    "lib": f"""{_LANGUAGES} {_TOOLS}
        *.so *.so.#* *.a *.o *-linux-gnu* *-linux-musl* 7zip atlas bfd-plugins blas cargo clang coreutils cpp
        engines-#* flexiblas* gconv gdk-pixbuf-* getconf gettext gio gnupg graphblas icu java jvm jvm-common krb5
        lapack ldscripts libproxy libv4l llvm* locale lp_solve openblas* openmpi os-release ossl-modules p7zip perl-base
        php pkcs11 platform-python* pulseaudio python3.# python3.## python3.##t rustlib samba sasl2
        site_perl ssl terminfo
    """,
    "share": f"""{_LANGUAGES} {_TOOLS}
        X11 aclocal* autoconf automake-* bison ca-certificates color crypto-policies dict fontconfig fonts gdal gems
        hunspell i18n icu javazi* libthai locale locale-langpack mime misc mysql mariadb pandoc pki poppler
        postgresql-common proj publicsuffix rubygems rubygems-integration tabset terminfo tessdata tesseract
        tesseract-ocr tex-common texlive texmf texmf-dist unicode zoneinfo
    """,
}
# Where a language keeps what was installed for it, or a site's passwords: a folder, and the names in it that show.
_WITHIN = {
    r"python3[^/]*": r"(?!(site|dist)-packages$).*",
    r"node_modules[^/]*": r"npm|corepack|yarn|pnpm|semver|nopt|node-gyp|cjs-module-lexer|undici",
    r"R": r".*",
    r"R/etc": r"Renviron|ldpaths|Makeconf|javaconf",
}

_FOLDERS_WITHIN = re.compile("|".join(f"({folder})" for folder in _WITHIN))

# Copied and not mounted, since every container pays for each mount. None of these holds a site's secrets.
_SETTINGS = """
/etc/ld.so.cache /etc/mime.types /etc/protocols /etc/services /etc/papersize /etc/flexiblasrc /etc/flexiblasrc.d/*
/etc/ssl/cert.pem /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/cert.pem /etc/pki/tls/certs/ca-bundle.crt
/etc/ssl/certs/java/cacerts /etc/pki/java/cacerts /etc/crypto-policies/back-ends/*.config /etc/ImageMagick-*/*.xml
/etc/R/Renviron /etc/R/ldpaths /etc/R/Makeconf /etc/R/javaconf /etc/libreoffice/sofficerc
/etc/libreoffice/registry/Langpack-*.xcd /etc/libreoffice/registry/res/*.xcd
"""
# By name, since that folder is also where a site keeps its directory's password.
_OFFICE_PARTS = "main calc draw graphicfilter impress lingucomponent math pdfimport writer xsltfilter"
_JAVA_SETTINGS = r"java\.security|.*\.policy|(jvm|nss).*\.cfg|logging\.properties|blocked\.certs"


def scan(folder: str, kind: str) -> tuple[dict[str, int], list[str]]:
    """The folders that were looked through, with their modes, and the entries that do not show. Paths are relative."""
    visited, hidden = {}, []
    pending = [("", _top_level(kind))]
    while pending:
        inner, shown = pending.pop()
        try:
            names, visited[inner] = os.listdir(f"{folder}/{inner}"), os.stat(f"{folder}/{inner}").st_mode
        except PermissionError:
            if not inner:
                raise
            hidden.append(inner)
            continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in names:
            path = f"{inner}/{name}" if inner else name
            if not shown.fullmatch(name):
                hidden.append(path)
            elif (rule := _rule_within(path)) and not os.path.islink(f"{folder}/{path}"):
                pending.append((path, rule))
    return visited, hidden


def settings_files(root: str = "") -> Iterator[str]:
    """The files under /etc without which a program that shows would not run. A private one is left out."""
    found = [path for pattern in _SETTINGS.split() for path in glob.glob(root + pattern)]
    found += [f"{root}/etc/libreoffice/registry/{part}.xcd" for part in _OFFICE_PARTS.split()]
    for top in glob.glob(f"{root}/etc/java*"):
        for folder, _, names in os.walk(top):
            found += [f"{folder}/{name}" for name in names if re.fullmatch(_JAVA_SETTINGS, name)]
    for path in found:
        if os.path.isfile(path) and os.stat(path).st_mode & stat.S_IROTH:
            yield path.removeprefix(root)


@functools.cache
def _top_level(kind: str) -> re.Pattern[str]:
    return re.compile(
        "|".join(re.escape(name).replace(r"\*", ".*").replace(r"\#", r"\d") for name in _SHOWN[kind].split())
    )


def _rule_within(path: str) -> re.Pattern[str] | None:
    match = _FOLDERS_WITHIN.fullmatch(path)
    return re.compile([*_WITHIN.values()][match.lastindex - 1]) if match and match.lastindex else None
