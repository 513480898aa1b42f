"""Text in any widely used script is drawn with its own glyphs, unasked."""

import pytest

from tests.sandbox.test_container import value

TEXTS = [
    *("राजस्व क्षेत्र ₹5।", "ยอดขายรายเดือน", "المبيعات 2024", "ماہانہ فروخت ہے", "מכירות 12%", "বিক্রয়", "விற்பனை"),
    *("అమ్మకాలు", "ગુજરાતી ಕನ್ನಡ മലയാളം ਪੰਜਾਬੀ ଓଡ଼ିଆ", "ශ්‍රී ලංකා ភាសាខ្មែរ မြန်မာ ພາສາລາວ አማርኛ", "Հայերեն ქართული"),
    *("Łódź Россия Việt", "中文 日本語かな 한국어", "📈 🚀 ✅ ❤️ 👍🏽 👨‍👩‍👧 🇮🇳"),
]
# Each glyph that matplotlib sets for a text, from left to right, as its font's file and its name there.
GLYPHS = """
import os, matplotlib.pyplot as plt
from matplotlib import _text_helpers
def glyphs(text, **style):
    figure = plt.figure()
    label = figure.text(0, 0, text, **style)
    label.get_window_extent()
    font = figure.canvas.get_renderer()._prepare_font(label.get_fontproperties())
    plt.close(figure)
    return [(os.path.basename(item.ft_object.fname), item.glyph_index) for item in _text_helpers.layout(text, font)]
"""


def quiet_value(runner, code):
    result = runner.run(code)
    assert (result.status, result.stderr) == ("ok", "")
    return result.value


@pytest.mark.slow
def test_no_glyph_is_missing_in_any_format_weight_or_theme(runner):
    code = f"""
import io, seaborn, matplotlib.pyplot as plt
seaborn.set_theme()
figure = plt.figure()
for text in {TEXTS!r} + ["$R^2$ 拟合 📈"]:
    for style in dict(), dict(weight="bold", wrap=True), dict(family="serif", style="italic"):
        figure.text(0, 0.5, text, **style)
figure.text(0, 0, "Latin too", family="Noto Sans Thai")
for kind in "png", "svg", "pdf":
    figure.savefig(io.BytesIO(), format=kind)
plt.close()
"""
    quiet_value(runner, code)


def test_scripts_are_shaped_ordered_and_bold(runner):
    texts = "क", "ि", "कि", "क्ष", "א", "אב", "ماہانہ"
    code = f"{GLYPHS}\n[*map(glyphs, {texts!r})], glyphs('ไ', weight='bold')"
    (ka, _, ki, conjunct, alef, alef_bet, urdu), bold = value(runner, code)
    assert ka[0][0] == "NotoSansDevanagari-Regular.ttf"
    assert ki[1:] == ka  # the vowel is written after its consonant, and drawn before it
    assert len(conjunct) == 1
    assert alef_bet[1:] == alef
    assert {file for file, _ in urdu} == {"NotoSansArabic-Regular.ttf"}
    assert bold[0][0] == "NotoSansThai-Bold.ttf"


def test_a_figure_opens_only_the_fonts_that_its_text_needs(runner):
    code = """
import io, os, matplotlib.pyplot as plt
def opened(title):
    plt.plot([-1, 1])
    plt.title(title)
    plt.savefig(io.BytesIO())
    plt.close()
    files = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    files += open("/proc/self/maps").read().split()
    return sorted({os.path.basename(file) for file in files if "Noto" in file})
opened("Café €"), opened("ยอดขาย")
"""
    assert value(runner, code) == ([], ["NotoSansThai-Regular.ttf"])


@pytest.mark.slow
def test_reportlab_sets_what_its_font_lacks_in_another_and_measures_it(runner):
    lines = ["Łódź Россия ₹5", "中文 かな 한국어 and Latin", "ยอดขาย 12", "Sales ✅"]
    code = f"""
import pdfplumber
from reportlab.pdfgen.canvas import Canvas
from reportlab.pdfbase import pdfmetrics, ttfonts
pdfmetrics.registerFont(ttfonts.TTFont("Own", "/usr/share/fonts/elsewhere/DejaVuSans.ttf"))
found = []
for font in "Helvetica-Bold", "Own":
    canvas = Canvas("a.pdf")
    canvas.setFont(font, 12)
    for row, line in enumerate({lines!r}):
        canvas.drawRightString(500, 700 - 40 * row, line)
    canvas.save()
    with pdfplumber.open("a.pdf") as pdf:
        found += [(line["text"], round(line["x1"])) for line in pdf.pages[0].extract_text_lines(y_tolerance=10)]
print(ascii(found))
"""
    result = runner.run(code)
    assert (result.stdout.strip(), result.stderr) == (ascii([(line, 500) for line in lines * 2]), "")


@pytest.mark.slow
def test_what_reportlab_and_pillow_cannot_draw_is_said(runner):
    code = """
from PIL import Image, ImageDraw
from reportlab.pdfgen.canvas import Canvas
Canvas("a.pdf").drawString(0, 0, "\\U00013000")
Canvas("a.pdf").drawString(0, 0, "מכירות 12")
Canvas("a.pdf").drawString(0, 0, "מכירות חודשיות")
ImageDraw.Draw(Image.new("L", (9, 9))).text((0, 0), "中文 ไทย")
"""
    said = [line for line in runner.run(code).stderr.splitlines() if "Warning" in line]
    starts = "4: UserWarning: no font has", "5: UserWarning: reportlab misorders", "7: UserWarning: Pillow uses one"
    assert [line.startswith(f"/work/main.py:{start}") for line, start in zip(said, starts, strict=True)] == [True] * 3


def test_pillow_draws_other_scripts_with_no_font_named(runner):
    code = """
from PIL import Image, ImageDraw
def drawn(text):
    ImageDraw.Draw(image := Image.new("L", (40, 40))).text((0, 0), text, 255, font_size=30)
    return image.tobytes()
len({*map(drawn, "中文ЖЯ📈🚀")})
"""
    assert quiet_value(runner, code) == "6"


def test_a_font_that_is_not_there_is_named_once_and_others_stand_in(runner):
    code = "import matplotlib.pyplot as plt\nplt.rc('font', family='Nirmala UI')\nplt.bar(['क', 'b'], [1, 2]);"
    assert runner.run(code).stderr == "findfont: Font family 'Nirmala UI' not found.\n"
