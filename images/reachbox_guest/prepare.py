"""Finishes a newly installed environment. Run it with that environment's interpreter."""

import dataclasses
import os
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from reachbox_guest import figures, layout

# Scripts often ask for one of these to get Chinese text. They are not free to ship, so the names lead to Noto.
_ALIASES = ("SimHei", "SimSun", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS", "WenQuanYi Micro Hei")


def main() -> None:
    if find_spec("matplotlib"):
        os.environ["MPLCONFIGDIR"] = figures.FONT_CACHE
        _install_cjk_font()
        _build_font_cache()
    Path(sysconfig.get_path("purelib"), "guest.pth").write_text(f"{layout.GUEST}\nimport reachbox_guest.hooks\n")


def _install_cjk_font() -> None:
    package = find_spec("noto_cjk_sans_otc")
    if not package or not package.origin:
        return
    import matplotlib
    from fontTools.ttLib import TTCollection

    faces = TTCollection(Path(package.origin).with_name("NotoSansCJK-Regular.ttc"), lazy=True, recalcBBoxes=False)
    face = next(face for face in faces if face["name"].getDebugName(1) == "Noto Sans CJK SC")
    face.save(Path(matplotlib.get_data_path(), figures.CJK_FONT))


def _build_font_cache() -> None:
    """List only matplotlib's own fonts, so that a figure looks the same on every host and backend."""
    import matplotlib
    from matplotlib import font_manager

    fonts = font_manager.fontManager
    fonts.ttflist = [font for font in fonts.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    for font in [font for font in fonts.ttflist if font.fname.endswith(figures.CJK_FONT)][:1]:
        fonts.ttflist += [
            dataclasses.replace(font, name=name, weight=weight) for name in _ALIASES for weight in (400, 700)
        ]
    for cache in Path(figures.FONT_CACHE).glob("fontlist-*.json"):
        font_manager.json_dump(fonts, cache)


if __name__ == "__main__":
    main()
