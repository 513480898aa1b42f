"""pdf2image works with no Poppler and refuses what it cannot do. pytesseract works with the system's Tesseract."""

import ast

import pytest

from tests.sandbox.libraries.test_fonts import quiet_value

pytestmark = pytest.mark.slow

# Ten pages of 4 by 2 inches, each with a red corner. The second is turned, and the third cropped.
BEGIN = """
import io, os, subprocess, pdf2image, pypdf, pytesseract
from reportlab.pdfgen.canvas import Canvas
os.environ["PATH"] = "/opt/sandbox/bin"  # whatever the system has
canvas = Canvas("a.pdf", (288, 144))
for number in range(1, 11):
    canvas.drawString(40, 90, f"Invoice number {number}7 is overdue")
    canvas.setFillColor("red")
    canvas.rect(0, 0, 20, 20, stroke=0, fill=1)
    canvas.showPage()
canvas.save()
writer = pypdf.PdfWriter(clone_from="a.pdf")
writer.pages[1].rotate(90)
writer.pages[2].cropbox.left = 144
writer.write("a.pdf")
"""


def answer(runner, code):
    return ast.literal_eval(quiet_value(runner, BEGIN + code))


def test_pdf2image_draws_pages_as_asked(runner):
    code = """
def drawn(**options):
    return [(page.format, page.mode, *page.size) for page in pdf2image.convert_from_path("a.pdf", 72, **options)]
writer.encrypt("secret")
writer.write(locked := io.BytesIO())
(page,) = pdf2image.convert_from_bytes(locked.getvalue(), last_page=1, userpw="secret")
{
    "colours": (page.size, page.getpixel((5, 395)), page.getpixel((5, 5))),
    "plain": drawn(last_page=3, thread_count=2),
    "cropped": drawn(first_page=3, last_page=3, use_cropbox=True, grayscale=True),
    "sized": drawn(first_page=10, size=(100, None), fmt="jpeg", jpegopt={"quality": 90, "progressive": True}),
    "clear": drawn(single_file=True, size=50, fmt="tiff", transparent=True),
    "files": pdf2image.convert_from_path("a.pdf", 9, ".", 9, fmt="png", output_file="p", paths_only=True),
    "info": [pdf2image.pdfinfo_from_path("a.pdf")[key] for key in ("Pages", "Page size", "Encrypted")],
}
"""
    assert answer(runner, code) == {
        "colours": ((800, 400), (255, 0, 0), (255, 255, 255)),
        "plain": [("PPM", "RGB", 288, 144), ("PPM", "RGB", 144, 288), ("PPM", "RGB", 288, 144)],
        "cropped": [("PPM", "L", 144, 144)],
        "sized": [("JPEG", "RGB", 100, 50)],
        "clear": [("TIFF", "RGBA", 50, 25)],
        "files": ["./p0001-09.png", "./p0001-10.png"],
        "info": [10, "288 x 144 pts", "no"],
    }


@pytest.mark.parametrize("backend", ["native"], indirect=True)  # the host has Debian's tesseract-ocr
def test_pytesseract_reads_a_scan(runner):
    code = """
os.environ["PATH"] += ":/usr/bin"
first, _, third = pdf2image.convert_from_path("a.pdf", 300, last_page=3)
first.save("scan.tif", save_all=True, append_images=[third])
data = pytesseract.image_to_data("scan.tif", output_type="dict")
searchable = pypdf.PdfReader(io.BytesIO(pytesseract.image_to_pdf_or_hocr(first)))
texts = [
    pytesseract.image_to_string(first),
    pytesseract.image_to_string(first, "eng", "--oem 3 --psm 6 -c preserve_interword_spaces=1"),
    searchable.pages[0].extract_text(),
]
[text.strip().splitlines()[0].strip() for text in texts], [row for row in zip(data["page_num"], data["text"]) if "7" in row[1]]
"""
    assert answer(runner, code) == (["Invoice number 17 is overdue"] * 3, [(1, "17"), (2, "37")])


def test_what_cannot_be_done_is_refused_with_the_fix(runner):
    refusals = {
        "pdftoppm -o -png a.pdf p": "-o is not supported here. The options are",
        "pdftoppm -f 11 a.pdf p": "The pages are 1 to 10",
        "pdftocairo -svg a.pdf": "import pypdfium2",
        "pdfinfo p.png": "cannot open p.png",
    }
    code = f"""
subprocess.run("pdftoppm -png -singlefile a.pdf p".split(), check=True)
ends = [subprocess.run(command.split(), capture_output=True, text=True) for command in {[*refusals]}]
[(end.returncode, end.stdout, end.stderr) for end in ends]
"""
    for (status, output, errors), said in zip(answer(runner, code), refusals.values(), strict=True):
        assert (status, output, said in errors, "Traceback" in errors) == (1, "", True, False), errors


def test_pdf2image_raises_when_pages_were_not_drawn(runner):
    result = runner.run(BEGIN + "pdf2image.convert_from_path('a.pdf', output_folder='/usr')")
    assert "RuntimeError: the pages were not drawn" in result.stderr


def test_the_systems_own_commands_come_first(runner):
    script = """mkdir own; printf '#!/bin/sh\\necho own "$@"\\n' > own/pdfinfo; chmod +x own/*; cp own/{pdfinfo,pdftoppm}
PATH=/opt/sandbox/bin:$PWD/own; pdfinfo -box; pdftoppm -mono"""
    assert runner.run(script, lang="bash").stdout == "own -box\nown -mono\n"


def test_the_survey_names_pytesseract_only_with_tesseract(runner):
    code = """
import os
from reachbox_guest import survey
os.environ["PATH"] = "/work"
survey.main(dependencies=False)
os.symlink("/bin/true", "tesseract")
survey.main(dependencies=False)
"""
    assert ['"pytesseract"' in line for line in runner.run(code).stdout.splitlines()] == [False, True]
