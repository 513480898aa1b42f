"""Makes an image one that a model's API takes. The host reads the limits here, and never decodes an image itself."""

import io
import os
from typing import Any

MAX_SIDE = 2000
MAX_BYTES = 3 * 2**20
_PHOTO_BYTES = MAX_BYTES // 3  # a PNG larger than this is seldom a chart, and JPEG then loses little
_QUALITIES = (88, 60, 30)


def fit(image: Any) -> tuple[str, bytes]:
    """A Pillow image as a MIME type and bytes, upright and within the limits."""
    from PIL import Image, ImageOps  # only a run that has an image pays for Pillow

    photo = image.format == "JPEG"
    image.draft(None, _fitted(image.size))  # a JPEG file can be decoded at a fraction of its size
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    image = in_eight_bits(image)
    if image.mode == "RGBA" and image.getchannel("A").getextrema()[0] == 255:
        image = image.convert("RGB")  # a figure is opaque, and its fourth channel nearly doubles the time to scale
    if max(image.size) > MAX_SIDE:
        image = image.resize(_fitted(image.size), Image.Resampling.HAMMING, reducing_gap=2)
    if not photo and len(data := encode(image, "PNG", compress_level=3)) <= _PHOTO_BYTES:
        return "image/png", data
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    attempts = (encode(opaque, "JPEG", quality=quality) for quality in _QUALITIES)
    return "image/jpeg", next(data for data in attempts if len(data) <= MAX_BYTES)


def fit_files(names: list[str]) -> None:
    """Writes ``NAME.fit`` for each file that is an image."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # the container's memory is the limit
    for name in names:
        try:
            with Image.open(name) as image:
                data = fit(image)[1]
        except (OSError, ValueError, SyntaxError):  # Pillow raises any of them for a damaged file
            continue
        with open(f"{name}.part", "wb") as file:
            file.write(data)
        os.rename(file.name, f"{name}.fit")  # the next image may use up the memory


def in_eight_bits(image: Any) -> Any:
    """As grey, RGB or RGBA. Pillow would clip deeper values, so they are scaled, and dim ones stretched."""
    if image.mode.startswith(("I", "F")):
        deep, image = image.mode.startswith("I;16"), image.convert("F")
        least, greatest = image.getextrema()
        if deep and greatest >= 2**13:  # a picture, rather than what a sensor measured
            least, greatest = 0, 2**16 - 1
        return image.point(lambda value: (value - least) * (255 / (greatest - least or 1))).convert("L")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def encode(image: Any, kind: str, **options: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _fitted(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(MAX_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
