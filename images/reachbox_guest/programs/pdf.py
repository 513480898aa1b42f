"""What Poppler's commands have in common, on PDFium."""

import sys
from typing import Any

import pypdfium2

from reachbox_guest.programs.options import BadCommand, Known

OPTIONS: Known = {"-f": int, "-l": int, "-upw": str, "-opw": str, "-v": None}
INSTEAD = "For more, `import pypdfium2`."


def print_version(name: str) -> None:
    """pdf2image reads the last word, and drops some options for a Poppler older than 1.0."""
    print(f"{name} of Reachbox, on pypdfium2 {pypdfium2.PYPDFIUM_INFO}", file=sys.stderr)


def open_document(path: str, options: dict[str, Any]) -> Any:
    source = sys.stdin.buffer.read() if path == "-" else path
    for password in [options[name] for name in ("-opw", "-upw") if name in options] + [None]:
        try:
            return pypdfium2.PdfDocument(source, password)
        except FileNotFoundError:
            raise BadCommand(f"No such file or directory: '{path}'") from None
        except pypdfium2.PdfiumError as error:
            cause = error
    raise BadCommand(f"cannot open {path}: {cause}")


def page_numbers(document: Any, options: dict[str, Any]) -> range:
    first, last = max(options.get("-f", 1), 1), options.get("-l", 0)
    if not (numbers := range(first, (min(last, len(document)) if last > 0 else len(document)) + 1)):
        raise BadCommand(f"-f and -l choose no page. The pages are 1 to {len(document)}.")
    return numbers
