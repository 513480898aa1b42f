"""``pdftoppm`` and ``pdftocairo``: a PDF's pages as images."""

import io
import math
import os
import sys
from typing import Any

import pypdfium2
from PIL import Image
from pypdfium2 import raw

from reachbox_guest.programs import pdf
from reachbox_guest.programs.options import BadCommand, Known, parse

_FORMATS = {"-png": ("PNG", "png"), "-jpeg": ("JPEG", "jpg"), "-tiff": ("TIFF", "tif")}
_EVERYWHERE = (-1e6, -1e6, 1e6, 1e6)  # PDFium cuts a crop box down to the media box, even to one that is inherited
_POINTS_AN_INCH = 72


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(text)
    return number


def _jpeg_options(text: str) -> dict[str, int]:
    given = dict(part.split("=") for part in text.split(","))
    if not given.keys() <= {"quality", "progressive", "optimize"}:
        raise ValueError(text)
    return {name: int(value) if name == "quality" else ("n", "y").index(value) for name, value in given.items()}


_OPTIONS: Known = {
    **pdf.OPTIONS,
    **dict.fromkeys(("-r", "-rx", "-ry", "-scale-to"), _positive),
    **dict.fromkeys(("-scale-to-x", "-scale-to-y", "-x", "-y", "-W", "-H"), int),
    "-jpegopt": _jpeg_options,
    **dict.fromkeys((*_FORMATS, "-gray", "-transp", "-singlefile", "-cropbox", "-hide-annotations", "-q")),
}


def main(name: str, words: list[str]) -> None:
    options, others = parse(words, _OPTIONS, pdf.INSTEAD)
    if "-v" in options:
        pdf.print_version(name)
        return
    formats, is_cairo = [_FORMATS[option] for option in options if option in _FORMATS], name == "pdftocairo"
    if len(others) not in (1, 2) or len(formats) > 1 or (is_cairo and not formats):
        raise BadCommand(f"give one format, a file and a prefix, as in `{name} -png report.pdf page`")
    kind, suffix = formats[0] if formats else ("PPM", "pgm" if "-gray" in options else "ppm")
    if "-transp" in options and kind not in ("PNG", "TIFF"):
        raise BadCommand("-transp needs -png or -tiff")
    prefix = others[1] if others[1:] else os.path.splitext(os.path.basename(others[0]))[0] if is_cairo else "-"

    document, is_single = pdf.open_document(others[0], options), "-singlefile" in options
    document.init_forms()
    for number in pdf.page_numbers(document, options)[: 1 if is_single else None]:
        try:
            image, dpi = _render(document, number, options)
        except pypdfium2.PdfiumError as error:
            raise BadCommand(f"cannot draw page {number}: {error}") from None
        if prefix == "-":
            image.save(encoded := io.BytesIO(), kind, dpi=dpi, **options.get("-jpegopt", {}))  # a pipe cannot seek
            sys.stdout.buffer.write(encoded.getbuffer())
        else:
            page = "" if is_single else f"-{number:0{len(str(len(document)))}}"
            image.save(f"{prefix}{page}.{suffix}", kind, dpi=dpi, **options.get("-jpegopt", {}))


def _render(document: Any, number: int, options: dict[str, Any]) -> tuple[Image.Image, tuple[float, float]]:
    """The page's image, and its dots to the inch."""
    page = document[number - 1]
    if "-cropbox" not in options:
        page.set_cropbox(*_EVERYWHERE)
        page.close()  # its size is worked out when it is loaded
        page = document[number - 1]
    points = page.get_size()
    across, down = _scales(points, options)
    width, height = (math.ceil(round(side, 3)) for side in (points[0] * across, points[1] * down))
    left, top = options.get("-x", 0), options.get("-y", 0)
    shown = min(options.get("-W") or width, width - left), min(options.get("-H") or height, height - top)
    if min(shown) <= 0:
        raise BadCommand(f"-x, -y, -W and -H leave nothing of page {number}, which has {width} by {height} pixels")

    is_clear = "-transp" in options
    bitmap = pypdfium2.PdfBitmap.new_native(*shown, raw.FPDFBitmap_BGRA if is_clear else raw.FPDFBitmap_BGR)
    bitmap.fill_rect((255, 255, 255, 0 if is_clear else 255), 0, 0, *shown)
    flags = 0 if "-hide-annotations" in options else raw.FPDF_ANNOT
    drawing = (bitmap, page, -left, -top, width, height, 0, flags)
    raw.FPDF_RenderPageBitmap(*drawing)
    if document.formenv:
        raw.FPDF_FFLDraw(document.formenv, *drawing)
    image: Image.Image = bitmap.to_pil()
    page.close()
    if "-gray" in options:
        image = image.convert("LA" if is_clear else "L")
    return image, (across * _POINTS_AN_INCH, down * _POINTS_AN_INCH)


def _scales(points: tuple[float, float], options: dict[str, Any]) -> tuple[float, float]:
    """Pixels to the point, across and down. A side that is scaled to -1 keeps in proportion to the other."""
    if "-scale-to" in options:
        return (scale := options["-scale-to"] / max(points)), scale
    scales, sides = [], [options.get(f"-scale-to-{axis}", 0) / side for axis, side in zip("xy", points, strict=True)]
    for axis, own, other in zip("xy", sides, reversed(sides), strict=True):
        by_resolution = options.get(f"-r{axis}", options.get("-r", 150)) / _POINTS_AN_INCH
        scales.append(own if own > 0 else other if own < 0 < other else by_resolution)
    return scales[0], scales[1]
