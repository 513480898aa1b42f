"""Writes a sheet in each workbook format. It runs in the sandbox. A merge is (top, left, bottom, right), from 0."""

import datetime
import io
import re
import struct
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import xlsxwriter

_EPOCH = datetime.datetime(1899, 12, 30)
# Excel's own formats, by number. A cell's style is its place in this list.
_FORMATS = {float: 0, datetime.date: 14, datetime.datetime: 22, datetime.time: 21, datetime.timedelta: 46}
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _cells(rows):
    return ((r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row) if value is not None)


def _number(value):
    """The number that Excel stores, and its style."""
    style = [*_FORMATS].index(type(value)) if type(value) in _FORMATS else 0
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.date):
        value = datetime.datetime.fromisoformat(value.isoformat()) - _EPOCH
    return value / datetime.timedelta(1) if isinstance(value, datetime.timedelta) else value, style


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def rewritten(data, change):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return zipped({change(name): change(archive.read(name).decode()) for name in archive.namelist()})


def xlsx(rows, merges=(), prepare=lambda book: None):
    book = openpyxl.Workbook()
    sheet = book.active
    prepare(book)
    for r, c, value in _cells(rows):
        sheet.cell(r + 1, c + 1, value)
    for top, left, bottom, right in merges:
        sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def xlsx_1904(rows, merges=()):
    return xlsx(rows, merges, lambda book: setattr(book, "epoch", datetime.datetime(1904, 1, 1)))


def xlsx_strict(rows, merges=()):
    old, new = (
        r"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006",
        r"http://purl.oclc.org/ooxml/\1",
    )
    data = xlsx(rows, merges, lambda book: setattr(book, "iso_dates", True))
    return rewritten(data, lambda text: re.sub(old, new, text))


def xlsx_renamed(rows, merges=()):
    return rewritten(xlsx(rows, merges), lambda text: text.replace("workbook.xml", "book2.xml"))


def xlsx_by_xlsxwriter(rows, merges=()):
    with xlsxwriter.Workbook(saved := io.BytesIO(), {"in_memory": True}) as book:
        sheet, styles = book.add_worksheet(), [book.add_format({"num_format": each}) for each in _FORMATS.values()]
        for merge in merges:
            sheet.merge_range(*merge, "")
        for r, c, value in _cells(rows):
            number, style = _number(value)
            sheet.write(r, c, number, styles[style])
    return saved.getvalue()


def ods(rows, merges=()):
    spans = {(top, left): (bottom - top + 1, right - left + 1) for top, left, bottom, right in merges}

    def cell(r, c, value):
        span = ' table:number-rows-spanned="{}" table:number-columns-spanned="{}"'.format(*spans.get((r, c), (1, 1)))
        if isinstance(value, str):
            lines = "".join(f"<text:p>{escape(line)}</text:p>" for line in value.split("\n"))
            return f'<table:table-cell office:value-type="string"{span}>{lines}</table:table-cell>'
        if value is None:
            return "<table:table-cell/>"
        if isinstance(value, bool):
            kind, stored = "boolean", f'boolean-value="{str(value).lower()}"'
        elif isinstance(value, datetime.date):
            kind, stored = "date", f'date-value="{value.isoformat()}"'
        elif isinstance(value, datetime.time | datetime.timedelta):
            minutes, seconds = divmod(round(_number(value)[0] * 86400), 60)
            kind, stored = "time", f'time-value="PT{minutes // 60:02}H{minutes % 60:02}M{seconds:02}S"'
        else:
            kind, stored = "float", f'value="{value}"'
        return f'<table:table-cell office:value-type="{kind}" office:{stored}{span}/>'

    body = "".join(
        f"<table:table-row>{''.join(cell(r, c, value) for c, value in enumerate(row or [None]))}</table:table-row>"
        for r, row in enumerate(rows)
    )
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    content = (
        f'<office:document-content {names}><office:body><office:spreadsheet><table:table table:name="Sheet">{body}'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xlsb(rows, merges=()):
    """The records are those of [MS-XLSB]."""

    def seven_bits(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + seven_bits(number >> 7)

    def record(kind, body=b""):
        return seven_bits(kind) + seven_bits(len(body)) + body

    def text(value):
        return struct.pack("<I", len(units := value.encode("utf-16-le")) // 2) + units

    def links(kind, target):
        link = f'<Relationship Id="rId1" Type="{_LINKS}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{link}</Relationships>'

    sheet = record(129) + record(148, struct.pack("<4I", 0, len(rows) - 1, 0, max(map(len, rows)) - 1)) + record(145)
    for r, row in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", r))
        for _, c, value in _cells([row]):
            number, style = _number(value)
            kind = {str: 6, bool: 4}.get(type(value), 5)
            stored = text(value) if kind == 6 else bytes([value]) if kind == 4 else struct.pack("<d", number)
            sheet += record(kind, struct.pack("<2I", c, style) + stored)
    sheet += record(146) + record(177, struct.pack("<I", len(merges)))
    sheet += b"".join(record(176, struct.pack("<4I", top, bottom, left, right)) for top, left, bottom, right in merges)
    styles = b"".join(record(47, struct.pack("<2H12x", 0, each)) for each in _FORMATS.values())
    listed = record(156, struct.pack("<2I", 0, 1) + text("rId1") + text("Sheet"))
    return zipped(
        {
            "_rels/.rels": links("officeDocument", "xl/workbook.bin"),
            "xl/_rels/workbook.bin.rels": links("worksheet", "worksheets/sheet1.bin"),
            "xl/workbook.bin": record(131) + record(143) + listed + record(144) + record(157, bytes(26)) + record(132),
            "xl/styles.bin": record(278) + record(617, struct.pack("<I", len(_FORMATS))) + styles + record(618),
            "xl/worksheets/sheet1.bin": sheet + record(178) + record(130),
        }
    )


def xls(rows, merges=()):
    """The records are those of [MS-XLS], in a compound file of one stream."""

    def record(kind, body=b""):
        return struct.pack("<2H", kind, len(body)) + body

    def begin(kind):
        return record(0x809, struct.pack("<2H12x", 0x600, kind))

    sheet = begin(0x10)
    for r, c, value in _cells(rows):
        number, style = _number(value)
        place = struct.pack("<3H", r, c, style)
        if isinstance(value, str):
            sheet += record(0x204, place + struct.pack("<HB", len(units := value.encode("utf-16-le")) // 2, 1) + units)
        elif isinstance(value, bool):
            sheet += record(0x205, place + bytes([value, 0]))
        else:
            sheet += record(0x203, place + struct.pack("<d", number))
    ranges = b"".join(struct.pack("<4H", top, bottom, left, right) for top, left, bottom, right in merges)
    sheet += record(0xE5, struct.pack("<H", len(merges)) + ranges) + record(0xA)
    book = begin(5) + record(0x42, struct.pack("<H", 1200))
    book += b"".join(record(0xE0, struct.pack("<2H16x", 0, each)) for each in _FORMATS.values())
    book += record(0x85, struct.pack("<IH2B", len(book) + 21, 0, 5, 0) + b"Sheet") + record(0xA)
    return _compound(book + sheet)


def _compound(stream):
    """Sector 0 is the table of sectors, sector 1 the directory, and the stream follows."""
    count = max(-(-len(stream) // 512), 8)
    assert count <= 126

    def entry(name, kind, child, start, size):
        units = name.encode("utf-16-le")
        return struct.pack("<64sH2B3i36xiQ", units, len(units) + 2, kind, 1, -1, -1, child, start, size)

    header = struct.pack(
        "<8s16x5H6x9i", bytes.fromhex("d0cf11e0a1b11ae1"), 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0
    )
    table = struct.pack(f"<{count + 2}i", -3, -2, *range(3, count + 2), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, count * 512)
    start = (header + bytes(4)).ljust(512, b"\xff") + table.ljust(512, b"\xff")
    return start + directory.ljust(512, b"\0") + stream.ljust(count * 512, b"\0")


WRITERS = xlsx, xlsx_1904, xlsx_strict, xlsx_renamed, xlsx_by_xlsxwriter, ods, xlsb, xls
