"""Attaches an image to the answer."""

import math
from typing import IO, Any

from PIL import Image, ImageStat, UnidentifiedImageError

from reachbox_guest import displays, pictures
from reachbox_guest.filetools import Answer, FileToolError

Image.MAX_IMAGE_PIXELS = None  # the container's memory is the limit

_MANY_PIXELS = 16_000_000  # of which a second copy might not fit in memory
_STRIP = 64  # rows of the smaller image that are made at a time
_ORIENTATION = 0x0112


def show_file(file: IO[bytes], page: int) -> Answer:
    """A TIFF's pages, and an animation's frames, are shown one at a time."""
    image = Image.open(file)
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a phone's JPEG, with its previews
    if page > count:
        raise FileToolError(f"{file.name!r} has only {count:,} page{'s' * (count != 1)}")
    if page > 1:
        image.seek(page - 1)
    turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)  # Pillow turns a TIFF
    width, height = image.size[::-1] if turned else image.size
    answer: Answer = {"format": image.format, "width": width, "height": height}
    if count > 1:
        answer |= {"page": page, "pages": count} | ({"next_page": page + 1} if page < count else {})
    notes = ["The image is attached.", *show(image)]
    if max(width, height) > pictures.MAX_SIDE:
        notes.append(f"It is scaled to {pictures.MAX_SIDE} pixels. To see fine detail, crop it in run_python.")
    return answer | {"notes": notes}


def show(source: Any) -> list[str]:
    """Takes an image or a file. Returns notes on how what is shown differs from it."""
    try:
        image = source if isinstance(source, Image.Image) else Image.open(source)
    except UnidentifiedImageError:
        raise FileToolError("it is of a kind that cannot be drawn here") from None
    scale = min(pictures.MAX_SIDE / max(image.size), 1)
    image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    if image.width * image.height > _MANY_PIXELS:
        image = _reduced(image)
    notes: list[str] = []
    if image.has_transparency_data and not image.mode.startswith("I"):
        image, notes = _flattened(image)
    displays.send(*pictures.fit(image))
    return notes


def _reduced(image: Any) -> Any:
    """Strip by strip, so that there is only ever one copy of the whole."""
    image.load()
    factor = max(max(image.size) // pictures.MAX_SIDE, 1)
    mode = "F" if image.mode.startswith(("I", "F")) else "RGBA" if image.has_transparency_data else "RGB"
    small = Image.new(mode, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, small.height, _STRIP):
        strip = image.crop((0, top * factor, image.width, min((top + _STRIP) * factor, image.height)))
        small.paste(strip.convert(mode).reduce(factor), (0, top))
    small.info["exif"] = image.getexif().tobytes() if _ORIENTATION in image.getexif() else b""
    return small


def _flattened(image: Any) -> tuple[Any, list[str]]:
    """A model's API may put anything behind transparent parts, and black hides black writing."""
    colours = image.convert("RGBA")
    alpha = colours.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return image, []
    light = bool(alpha.getbbox()) and ImageStat.Stat(colours.convert("L"), alpha).extrema[0][0] > 220
    flat = Image.new("RGB", image.size, "dimgray" if light else "white")
    flat.paste(colours, mask=alpha)
    flat.info["exif"] = image.info.get("exif", b"")
    return flat, [f"Its transparent parts are shown as {'grey' if light else 'white'}."]
