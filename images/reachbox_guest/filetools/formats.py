"""Tells what kind of file this is from what it holds, and what to do with a kind that the file tools do not read."""

import os

from reachbox_guest.filetools import NAME_IT, FileToolError

TEXT, IMAGE, PDF, WORD, SLIDES = "text", "an image", "a PDF", "a Word file", "a PowerPoint file"
DOCUMENTS = (PDF, WORD, SLIDES)
NEVER_TEXT = (".docx", ".pptx", ".xlsx", ".pdf", ".png", ".jpg", ".jpeg", ".zip", ".parquet")

_SAVE_AS = "ask the user to save it as {0} or PDF, or if the sandbox has LibreOffice, run `soffice --convert-to {0}`"
_ADVICE = {
    (_WORKBOOK := "a workbook"): "use inspect_table",
    (_PARQUET := "a Parquet file"): "use inspect_table",
    (_ARROW := "an Arrow file"): "use pd.read_feather in run_python",
    (_SQLITE := "a SQLite database"): "use sqlite3 in run_python",
    (_ZIP := "a ZIP archive"): "use run_shell with `python -m zipfile -l FILE` to list it, or `-e FILE DIR` to unpack",
    (_BROKEN_ZIP := "a damaged or incomplete ZIP or Office file"): "ask the user for another copy",
    (_TAR := "a tar archive"): "use run_shell with `tar -tf FILE` to list it, or `tar -xf FILE` to unpack",
    (_COMPRESSED := "a compressed file"): (
        "use inspect_table if it is a table, tarfile in run_python if it is an archive, or else gzip, bz2, lzma or "
        "zstandard there"
    ),
    (_OTHER_ARCHIVE := "a 7z or RAR archive"): "ask the user for its files, or for a ZIP",
    (_LOCKED := "an Office file with a password"): "ask the user for a copy without one",
    (_OLD_WORD := "an old Word file (.doc)"): _SAVE_AS.format("docx"),
    (_OLD_SLIDES := "an old PowerPoint file (.ppt)"): _SAVE_AS.format("pptx"),
    (_OLD_OFFICE := "a damaged Office file, or one of an old kind such as .msg"): "ask the user for a PDF of it",
    (_OPEN_DOCUMENT := "an OpenDocument file"): (
        "in run_python, use odf.teletype.extractText(odf.opendocument.load(FILE).body)"
    ),
    (_MISNAMED := "empty or damaged, and not what its suffix says"): "make it again, or ask the user for another copy",
    (_HEIC := "a HEIC photo"): "ask the user for it as JPEG or PNG",
    (_MEDIA := "sound or video"): "ask the user for a transcript or a still image",
}
_STARTS = {
    IMAGE: (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    _ARROW: (b"ARROW1\0",),
    _SQLITE: (b"SQLite format 3\0",),
    _COMPRESSED: (b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd"),
    _OTHER_ARCHIVE: (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07"),
}
# Letters that a text could hold too, so they count only in a file that has a zero byte. Each is after its offset.
_LETTERS = {
    IMAGE: ((0, b"GIF87a"), (0, b"GIF89a"), (8, b"WEBPVP8"), (4, b"ftypavi")),
    _HEIC: ((4, b"ftyphei"), (4, b"ftypmif1")),
    _MEDIA: ((4, b"ftyp"), (8, b"WAVEfmt"), (0, b"ID3"), (0, b"OggS"), (0, b"fLaC")),
    _PARQUET: ((0, b"PAR1"),),
    _TAR: ((257, b"ustar"),),
}
_MAIN_PARTS = {
    WORD: (b"wordprocessingml", b"ms-word"),
    SLIDES: (b"presentationml", b"ms-powerpoint"),
    _WORKBOOK: (b"spreadsheetml", b"ms-excel"),
}
_STREAMS = {
    "EncryptedPackage": _LOCKED,
    "WordDocument": _OLD_WORD,
    "PowerPoint Document": _OLD_SLIDES,
    "Workbook": _WORKBOOK,
    "Book": _WORKBOOK,
}


def kind_of(path: str) -> str:
    """In words that follow "it is". Whatever has no known signature passes for text."""
    if not os.path.isfile(path) and os.path.exists(path) and not os.path.isdir(path):  # to open a pipe would wait
        raise FileToolError(f"{path!r} is not an ordinary file")
    with open(path, "rb", buffering=0) as file:
        head = file.read(1024)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return _zipped(path)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        return _compound(path)
    if head.lstrip().startswith(b"%PDF-") or (b"%PDF-" in head and path.lower().endswith(".pdf")):
        return PDF
    if head.startswith(b"BM") and head[15:18] == b"\0\0\0":
        return IMAGE
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return _COMPRESSED
    for kind, starts in _STARTS.items():
        if head.startswith(starts):
            return kind
    if b"\0" in head:
        for kind, places in _LETTERS.items():
            if any(head.startswith(letters, at) for at, letters in places):
                return kind
    return _MISNAMED if (b"\0" in head or not head) and path.lower().endswith(NEVER_TEXT) else TEXT


def unreadable(path: str, kind: str) -> FileToolError:
    return FileToolError(f"{path!r} is {kind}; {_ADVICE[kind]}")


def guess_note(encoding: str) -> list[str]:
    return [f"The encoding, {encoding}, is a guess. If any text looks wrong, {NAME_IT}."] * (encoding[:3] != "utf")


def _zipped(path: str) -> str:
    import re
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = {"[Content_Types].xml", "mimetype"}.intersection(archive.namelist())
            types = b"".join(archive.open(name).read(1 << 22) for name in names)
    except Exception:  # zipfile passes on the errors of each kind of compression
        return _BROKEN_ZIP
    if b"opendocument" in types[:100]:
        return _WORKBOOK if b"spreadsheet" in types[:100] else _OPEN_DOCUMENT
    main = re.search(rb"ContentType=.application/vnd\.[\w.-]{1,100}\.main", types)
    return next((kind for kind, words in _MAIN_PARTS.items() if main and any(word in main[0] for word in words)), _ZIP)


def _compound(path: str) -> str:
    """By the first stream that its directory names. Those of embedded objects come later."""
    import mmap
    import re

    kinds = {f"{name}\0".encode("utf-16-le"): kind for name, kind in _STREAMS.items()}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        named = [found[0] for found in re.finditer(b"|".join(kinds), data) if found.start() % 128 == 0]
    return kinds[named[0]] if named else _OLD_OFFICE
