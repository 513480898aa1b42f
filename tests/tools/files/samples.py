"""Makes the documents and images that the tests read. It runs in the sandbox, which has the libraries."""

import io
import zipfile

import docx
import img2pdf
import pptx
import pypdf
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Table

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
MC = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
MATH = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'


def picture():
    Image.new("RGB", (60, 40), "red").save(file := io.BytesIO(), "PNG")
    return io.BytesIO(file.getvalue())


def pdfs():
    canvas = Canvas("report.pdf")
    canvas.drawString(50, 30, "Footer drawn first")
    canvas.drawString(50, 800, "A title that is wide enough to reach across both of the columns below")
    for x, side in ((50, "Left"), (320, "Right")):
        for number in range(3):
            canvas.drawString(x, 760 - 14 * number, f"{side} column, line {number}")
    canvas.showPage()
    table = Table([["Region", "Debit", "Credit"], ["North East", "", "20"], ["West", "1,300", ""]])
    tight = [(side, (0, 0), (-1, -1), 1.5) for side in ("LEFTPADDING", "RIGHTPADDING")]
    table.setStyle([("ALIGN", (1, 1), (-1, -1), "RIGHT"), ("GRID", (0, 0), (-1, -1), 0.5, "black"), *tight])
    table.wrapOn(canvas, 400, 400)
    table.drawOn(canvas, 50, 700)
    canvas.acroForm.textfield(name="payee", value="Acme Ltd", x=50, y=500)
    canvas.textAnnotation("Check this sum", Rect=(50, 400, 80, 430))
    canvas.showPage()
    canvas.rotate(90)
    canvas.drawString(100, -140, "Second turned line")
    canvas.drawString(100, -126, "First turned line")
    canvas.showPage()
    canvas.showPage()
    canvas.save()
    with open("scan.pdf", "wb") as file:
        file.write(img2pdf.convert(picture().read()))
    for name, password in (("locked.pdf", "secret"), ("restricted.pdf", "")):
        writer = pypdf.PdfWriter(clone_from="report.pdf")
        writer.encrypt(password, "owner")
        writer.write(name)


def word():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Company header"
    document.sections[0].footer.paragraphs[0].text = "Company footer"
    document.add_heading("Results", 1)
    paragraph = document.add_paragraph("Sales rose")
    box = "<w:txbxContent><w:p><w:r><w:t>Boxed words</w:t></w:r></w:p></w:txbxContent>"
    for xml in (
        f'<w:r {W}><w:footnoteReference w:id="1"/></w:r>',
        f"<w:del {W}><w:r><w:delText> slowly</w:delText></w:r></w:del>",
        f'<w:ins {W}><w:r><w:t xml:space="preserve"> fast</w:t></w:r></w:ins>',
        f"<w:r {W} {MC}><mc:AlternateContent><mc:Choice><w:drawing>{box}</w:drawing></mc:Choice>"
        f"<mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
    ):
        paragraph._p.append(parse_xml(xml))
    notes = (
        f'<w:footnotes {W}><w:footnote w:id="1"><w:p><w:r><w:t>Unaudited.</w:t></w:r></w:p></w:footnote></w:footnotes>'
    )
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", notes.encode(), document.part.package)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    table = document.add_table(3, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Totals"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "East"
    table.cell(1, 1).text, table.cell(2, 1).text = "1", "2"
    document.add_paragraph("First step", "List Number")
    split = document.add_paragraph("Second step begins", "List Number")
    split._p.append(parse_xml(f"<w:r {W}><w:lastRenderedPageBreak/><w:t>and ends</w:t></w:r>"))
    document.add_paragraph("Third step", "List Number")
    control = f"<w:sdt {W}><w:sdtContent><w:p><w:r><w:t>In a control</w:t></w:r></w:p></w:sdtContent></w:sdt>"
    document.element.body.insert(-1, parse_xml(control))
    power = document.add_paragraph("10")
    power.add_run("6").font.superscript = True
    terms = "<m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den>"
    document.add_paragraph()._p.append(parse_xml(f"<m:oMath {MATH}><m:f>{terms}</m:f></m:oMath>"))
    document.add_page_break()
    twice = '<w:lastRenderedPageBreak/><w:br w:type="page"/>'  # as Word saves a blank page
    document.add_paragraph()._p.append(parse_xml(f"<w:r {W}>{twice}</w:r>"))
    document.add_picture(picture())
    document.save("report.docx")
    document = docx.Document()
    for number in range(300):
        document.add_paragraph(f"Paragraph {number} " + "word " * 15)
    document.save("long.docx")


def slides():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[4])
    for shape, text in zip(slide.placeholders, ("Choices", "For", "Quick", "Against", "Costly"), strict=True):
        shape.text = text
    slide.notes_slide.notes_text_frame.text = "Say this aloud"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    data = CategoryChartData()
    data.categories = ["East", "West"]
    data.add_series("Units", (7, 24))
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, Inches(1), Inches(5), Inches(3), Inches(2), data)
    table = slide.shapes.add_table(1, 2, Inches(1), Inches(3), Inches(3), Inches(1)).table
    table.cell(0, 1).text = "Right cell"
    inner = slide.shapes.add_group_shape().shapes.add_group_shape()
    inner.shapes.add_textbox(Inches(1), Inches(1), Inches(3), Inches(1)).text = "Grouped twice"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_picture(picture(), 0, 0)
    slide.element.set("show", "0")
    deck.save("deck.pptx")


def images():
    """Each is red, or grey, on the left, once it is upright."""
    image = Image.new("RGB", (60, 40), "blue")
    image.paste("red", (0, 0, 30, 40))
    for suffix in ("png", "jpg", "gif", "webp", "bmp", "tiff"):
        image.save(f"plain.{suffix}")
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("jpg", "tiff"):
        image.rotate(90, expand=True).save(f"turned.{suffix}", exif=exif)
    image.convert("CMYK").save("cmyk.jpg")
    Image.new("I;16", (60, 40), 0x8000).save("deep.png")
    Image.new("RGBA", (60, 40)).save("clear.png")
    image.resize((6000, 4000), Image.Resampling.NEAREST).convert("P").save("large.png", compress_level=1)
    image.save("pages.tiff", save_all=True, append_images=[Image.new("RGB", (20, 10), "green")])


pdfs()
word()
slides()
images()
with zipfile.ZipFile("archive.zip", "w") as archive:
    archive.write("report.docx")
