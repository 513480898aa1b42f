"""Errors that come of how the sandbox works, or of a library that is newer than the script's habits."""

import re

from reachbox.tools.sandbox.diagnosis.ended_run import EndedRun
from reachbox.tools.sandbox.diagnosis.library_changes import CHANGES

_MOST = 3
_FRESH = "Each call starts with no variables or imports. If an earlier call made that name, make it again in this one"

# A pattern in the output, and the note for it.
_SANDBOX = {
    r"Read-only file system|EROFS|readonly database|Permission denied: '/(?!work/)": (
        "Only /work, /tmp and the home folder can be written to, and only /work is kept. /data is read-only. "
        "Write under /work, as a relative path does; to change a file of /data, copy it there first."
    ),
    r"NameError: name 'display' is not defined": "Add `from IPython.display import display` to the file that calls it.",
    r"unable to open database file": (
        "SQLite needs the database's folder to exist, and to be writable unless it only reads. "
        "Check the path, and copy a database of /data to /work before you change it."
    ),
    r"EOFError: EOF when reading a line|getpass\.py.{0,80}\n(?:.*\n){0,4}EOFError": (
        "Nobody can type an answer to input(). Put the values in the code, or ask the user and then call again."
    ),
    r": line \d+: +\d+ (?:Segmentation fault|Bus error|Illegal instruction)": (
        "A program in the command crashed, so its files may be incomplete. Do that step another way."
    ),
    r"error: the following arguments are required": (
        "The script is given no command-line arguments. Put the values in the code, as with `parse_args([...])`."
    ),
    r"unsupported locale setting": "The only locale is C.UTF-8. Format numbers and dates yourself.",
    r"No objects to concatenate": "If that list came from a glob, it matched no file. list_files shows what exists.",
    r"UnicodeDecodeError: 'utf-8' codec": (
        "That file is not UTF-8 text. For a table, inspect_table gives the call that reads it, with its encoding."
    ),
    r"Failed to download extension|install the required extension": (
        "DuckDB cannot add extensions here. Read the file with pandas, as with `pd.read_excel`, and query that table."
    ),
    r"while fetching topojson file": (
        "plotly fetches a map's outlines from the network, so it can make no image of one here. "
        "Use `fig.write_html(name)`, which the user's browser draws."
    ),
    r"PDFInfoNotInstalledError|Is poppler installed": (
        "pdf2image did not find its commands. Leave out `poppler_path`, "
        "or render a page with `pypdfium2.PdfDocument(path)[0].render(scale=2).to_pil()`."
    ),
    r"TesseractNotFoundError|tesseract(?:\.exe)? is not installed or": (
        "pytesseract did not find Tesseract. If you set `tesseract_cmd`, leave it out. Otherwise there is no OCR here: "
        "show the scan with Pillow's `Image.open(path).show()` and read it yourself, or get a PDF's own text with "
        "pdfplumber. Tell the user that the operator can install the system package tesseract-ocr."
    ),
    r"nltk\.download\(|MissingCorpusError": (
        "NLTK's corpora are not installed. Split words with `re` or `nltk.wordpunct_tokenize`, and take stop words "
        "from sklearn.feature_extraction.text.ENGLISH_STOP_WORDS."
    ),
    r"no new privileges|must be (?:setuid|run as) root": "Nothing here can run as root. Leave out sudo.",
    r"(?:localhost|127\.0\.0\.1).{0,300}(?:Connection refused|Couldn't connect)|ECONNREFUSED (?:127|::1)": (
        "localhost is this container, and not the user's machine. A server lasts only as long as its call, "
        "so start it, wait for it and use it in one call."
    ),
    r"no display name|cannot open display|could not locate runnable browser|PyperclipException": (
        "There is no screen, browser or clipboard. Print the result, show a figure, or write a file."
    ),
    r"there is no package called|unable to install packages|is not available (?:for|\(for) (?:this|R) version": (
        "That R package is not installed, and only the operator can add one. "
        "Use base R, or what `rownames(installed.packages())` lists, or Python."
    ),
    r"Cannot find (?:module|package) '[@\w]|npm (?:ERR!|error) (?:code E403|403)": (
        "That npm package is not installed, and only the operator can add one. Use Node's own modules, or Python."
    ),
    r"reachbox: this sandbox has no (?:Node\.js|R)\b": (
        "Only the operator can add that language. Do the job in Python, or tell the user."
    ),
}
_OUT_OF_MEMORY = re.compile(
    r"^[\w.]{0,60}MemoryError\b|Out of Memory Error|std::bad_alloc|heap out of memory"
    r"|cannot allocate vector|vector memory (?:exhausted|limit)",
    re.MULTILINE,
)
_NO_NETWORK = re.compile(
    r"Name or service not known|failure in name resolution|Could not resolve host|Network is unreachable"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b"
)
_UNDEFINED = re.compile(
    r"^NameError: name '(?!display')|^ReferenceError: \S{1,80} is not defined|object '\S{1,80}' not found", re.M
)
_NOTES = _SANDBOX | CHANGES


def notes(errors: str, run: EndedRun) -> list[str]:
    said = []
    if "memory" not in run.result.limits_hit and _OUT_OF_MEMORY.search(errors):
        said.append(
            f"It asked for more than its {run.limits.describe('memory')} of memory, which only the operator can "
            "raise. Work in chunks, with fewer columns or smaller types, and check any join for repeated keys."
        )
    if _NO_NETWORK.search(errors):
        said.append(_network(run))
    if _UNDEFINED.search(errors):
        if run.lang != "python":
            said.append(f"{_FRESH}, or pass its data in a file. A session keeps only Python's variables.")
        elif not run.in_session:
            said.append(f"{_FRESH}. To keep variables, give each call the same `session`.")
    return [*said, *(note for pattern, note in _NOTES.items() if re.search(pattern, errors))][:_MOST]


def _network(run: EndedRun) -> str:
    if not (hosts := run.hosts()):
        return "There is no network. Work from the files that you have, or ask the user to supply the data."
    return (
        f"The only network is HTTP and HTTPS to {', '.join(hosts)}, through the proxy that HTTPS_PROXY names. "
        "requests, httpx, urllib and curl use it; plain sockets and DNS do not work."
    )
