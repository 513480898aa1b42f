"""Finishes a newly installed environment. Run it with that environment's interpreter."""

import dataclasses
import io
import json
import os
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from reachbox_guest import fonts, layout
from reachbox_guest.pip import launchers

# Scripts often ask for one of these to get Chinese text. They are not free to ship, so the names lead to Noto.
_ALIASES = ("SimHei", "SimSun", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS", "WenQuanYi Micro Hei")
_WEIGHTS = {"Regular": 400, "Bold": 700}
_FOR_SYMBOLS = ("NotoEmoji", "NotoSansSymbols")


def main() -> None:
    if find_spec("matplotlib"):
        os.environ["MPLCONFIGDIR"] = fonts.CACHE
        for_scripts = sorted(_install_variable_fonts(), key=lambda name: name.startswith(_FOR_SYMBOLS))
        names = [fonts.LATIN, *for_scripts, *_install_cjk_font()]
        _build_font_cache()
        _list_coverage(names)
        _show_to_kaleido(names)
    launchers.write()
    Path(sysconfig.get_path("purelib"), "guest.pth").write_text(f"{layout.GUEST}\nimport reachbox_guest.hooks\n")


def _files_of(package: str, pattern: str) -> list[Path]:
    """Without importing it."""
    spec = find_spec(package)
    return sorted(Path(spec.origin).parent.glob(pattern)) if spec and spec.origin else []


def _install_cjk_font() -> Iterator[str]:
    from fontTools.ttLib import TTCollection

    for collection in _files_of("noto_cjk_sans_otc", "NotoSansCJK-Regular.ttc"):
        faces = TTCollection(collection, lazy=True, recalcBBoxes=False)
        next(face for face in faces if face["name"].getDebugName(1) == "Noto Sans CJK SC").save(fonts.path(fonts.CJK))
        yield fonts.CJK


def _install_variable_fonts() -> Iterator[str]:
    """matplotlib and reportlab know only a variable font's default weight, so each becomes a regular and a bold."""
    for source in _files_of("manimgx_fonts", "*.ttf") if find_spec("uharfbuzz") else ():
        if "Italic" not in (stem := source.name.partition("[")[0]):
            for style in _WEIGHTS:
                _save_instance(source, stem, style)
            yield f"{stem}-Regular.ttf"


def _save_instance(source: Path, stem: str, style: str) -> None:
    import uharfbuzz  # type: ignore[import-not-found]  # fontTools' own instancer takes a second for each
    from fontTools.ttLib import TTFont

    face, plan = uharfbuzz.Face(source.read_bytes()), uharfbuzz.SubsetInput()
    plan.keep_everything()
    plan.pin_axis_location(face, "wght", _WEIGHTS[style])
    font = TTFont(io.BytesIO(uharfbuzz.subset(face, plan).blob.data), recalcBBoxes=False)
    names = font["name"]
    family = names.getBestFamilyName()
    # A PDF tells its fonts apart by these names.
    for number, text in {1: family, 2: style, 4: f"{family} {style}", 6: f"{stem}-{style}"}.items():
        names.removeNames(nameID=number)
        names.setName(text, number, 3, 1, 0x409)
    font.save(fonts.path(f"{stem}-{style}.ttf"))


def _build_font_cache() -> None:
    """List only matplotlib's own fonts, so that a figure looks the same on every host and backend."""
    os.environ["MPL_IGNORE_SYSTEM_FONTS"] = "1"
    import matplotlib
    from matplotlib import font_manager

    found = font_manager.fontManager
    found.ttflist = [font for font in found.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    for font in [font for font in found.ttflist if font.fname.endswith(fonts.CJK)][:1]:
        found.ttflist += [
            dataclasses.replace(font, name=name, weight=weight) for name in _ALIASES for weight in _WEIGHTS.values()
        ]
    for cache in Path(fonts.CACHE).glob("fontlist-*.json"):
        font_manager.json_dump(found, cache)


def _list_coverage(names: list[str]) -> None:
    from matplotlib.ft2font import FT2Font

    coverage = {name: "".join(map(chr, FT2Font(fonts.path(name)).get_charmap())) for name in names}
    Path(fonts.COVERAGE).write_text(json.dumps(coverage))


def _show_to_kaleido(names: list[str]) -> None:
    """Its browser draws plotly's images, with the fonts in this folder."""
    for folder in _files_of("kaleido", "executable/xdg/fonts"):
        for path in {fonts.path(name, bold=bold) for name in names for bold in (False, True)}:
            (folder / os.path.basename(path)).symlink_to(os.path.relpath(path, folder))


if __name__ == "__main__":
    main()
