"""From a PDF, a Word file and a messy workbook to a regression, a workbook, a report, slides and a PDF."""

import io
import re
import zipfile

import openpyxl
import pytest

pytestmark = pytest.mark.slow

REGRESSION = """
%pip install -q statsmodels pdfplumber python-docx
import docx, pandas as pd, pdfplumber
import statsmodels.formula.api as smf

stores = {read_with}
stores.columns = ["region", "store", "advertising", "sales"]
with pdfplumber.open("report.pdf") as pdf:
    bonus = {{region: int(figure) for region, figure in pdf.pages[0].extract_table()[1:]}}
plan = {{row.cells[0].text: int(row.cells[1].text) for row in docx.Document("memo.docx").tables[0].rows[1:]}}
stores["bonus"] = stores.region.map(bonus)
fit = smf.ols("sales ~ advertising + bonus", stores).fit()
forecast = pd.DataFrame({{"advertising": plan, "bonus": bonus}})
forecast["sales"] = fit.predict(forecast).round().astype(int)
display(fit.summary().tables[1])
print(forecast.to_markdown())
"""

PRODUCTS = """
import matplotlib.pyplot as plt
import pptx
from docx.shared import Inches
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.platypus import Image, Paragraph, SimpleDocTemplate, Table

!mkdir -p out
forecast.sales.plot.bar(title="Forecast")
plt.savefig("out/forecast.png")
plt.close()
finding = f"Each thousand of advertising brings {fit.params.advertising:.2f} thousand in sales."
rows = [["Region", "Sales"], *([region, str(sales)] for region, sales in forecast.sales.items())]

with pd.ExcelWriter("out/forecast.xlsx", engine="xlsxwriter") as writer:
    forecast.to_excel(writer, sheet_name="Forecast")
    sheet, chart = writer.sheets["Forecast"], writer.book.add_chart({"type": "column"})
    sheet.set_column("D:D", 14, writer.book.add_format({"num_format": "#,##0", "bold": True}))
    chart.add_series({"categories": "=Forecast!$A$2:$A$5", "values": "=Forecast!$D$2:$D$5"})
    sheet.insert_chart("F2", chart)

report = docx.Document()
report.add_heading("Forecast")
report.add_paragraph(finding)
table = report.add_table(0, 2)
for row in rows:
    for cell, text in zip(table.add_row().cells, row):
        cell.text = text
report.add_picture("out/forecast.png", width=Inches(5))
report.save("out/forecast.docx")

deck = pptx.Presentation()
slide = deck.slides.add_slide(deck.slide_layouts[1])
slide.shapes.title.text, slide.placeholders[1].text = "Forecast", finding
deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_picture("out/forecast.png", 0, 0)
deck.save("out/forecast.pptx")

parts = [Paragraph(finding, getSampleStyleSheet()["Normal"]), Table(rows), Image("out/forecast.png", 320, 240)]
SimpleDocTemplate("out/forecast.pdf").build(parts)
"""
FINDING = "Each thousand of advertising brings 3.00 thousand in sales."
FORECAST = {"North": 260, "South": 300, "East": 340, "West": 380}


async def test_an_analysts_whole_job(conversation):
    async with conversation("report.pdf", "memo.docx", "stores.xlsx") as chat:
        first, _ = await chat.ok("read_file", path="report.pdf", page=1)
        second, _ = await chat.ok("read_file", path="report.pdf", page=2)
        memo, _ = await chat.ok("read_file", path="memo.docx")
        table, _ = await chat.ok("inspect_table", path="stores.xlsx")
        assert re.search(r"West\W+40", first["content"]) and "cost of materials" in second["content"]
        assert re.search(r"board meets.*West\W+80", memo["content"], re.DOTALL)
        assert (table["rows"], table["sample"][1]) == (16, ["North", "North 2", 20, 169])

        run, _ = await chat.ok("run_python", code=REGRESSION.format(read_with=table["read_with"]), session="job")
        assert (run["status"], run["stderr"]) == ("ok", "")
        assert re.search(r"Intercept\W+100\.0000.*advertising\W+3\.0000.*bonus\W+1\.0000", run["stdout"], re.DOTALL)

        run, blocks = await chat.ok("run_python", code=PRODUCTS, session="job", end_session=True)
        assert (run["status"], run["stderr"]) == ("ok", "")
        assert [block.mime_type for block in blocks if block.type == "image"] == ["image/png"]
        links = {block.name.rpartition(".")[2]: block for block in blocks if block.type == "resource_link"}
        made = {kind: await chat.open(links[kind]) for kind in ("xlsx", "docx", "pptx", "pdf")}
        read = {kind: (await chat.ok("read_file", path=f"out/forecast.{kind}"))[0] for kind in ("docx", "pptx", "pdf")}
        table, _ = await chat.ok("inspect_table", path="out/forecast.xlsx")

    sheet = openpyxl.load_workbook(io.BytesIO(made["xlsx"]))["Forecast"]
    assert {row[0]: row[3] for row in sheet.iter_rows(2, values_only=True)} == FORECAST
    assert (sheet["D2"].number_format, sheet["D2"].font.bold) == ("#,##0", True)
    assert {row[0]: row[3] for row in table["sample"]} == FORECAST
    for kind, part in {"xlsx": "xl/charts/chart1.xml", "docx": "word/media/", "pptx": "ppt/media/"}.items():
        assert any(name.startswith(part) for name in zipfile.ZipFile(io.BytesIO(made[kind])).namelist())
    assert made["pdf"].startswith(b"%PDF") and b"/Subtype /Image" in made["pdf"]
    assert all(FINDING in each["content"] for each in read.values())
    assert all(re.search(r"West\W+380", read[kind]["content"]) for kind in ("docx", "pdf"))
