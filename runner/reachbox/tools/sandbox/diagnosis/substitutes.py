"""For the modules and commands that scripts often reach for: what else does the same job."""

from typing import NamedTuple


class Substitute(NamedTuple):
    module: str  # it is offered only where this can be imported
    how: str


def _table(*rows: tuple[str, dict[str, str]]) -> dict[str, tuple[Substitute, ...]]:
    return {name: tuple(map(Substitute._make, ways.items())) for names, ways in rows for name in names.split()}


_PDF_TEXT = {"pdfplumber": "read a PDF's text and tables with pdfplumber"}
_PDF_PAGES = {"pypdf": "merge, split, fill in or read PDFs with pypdf (PdfReader, PdfWriter)"}
_PDF_IMAGES = {"pypdfium2": "render a page with `pypdfium2.PdfDocument(path)[0].render(scale=2).to_pil()`"}
_NEW_PDF = {"reportlab": "build the PDF with reportlab (platypus has paragraphs, tables and images)"}
_WORD = {"docx": "read or write a .docx file with python-docx (`import docx`)"}
_SLIDES = {"pptx": "read or write a .pptx file with python-pptx (`import pptx`)"}
_WORKBOOKS = {"openpyxl": "read or write an .xlsx file with openpyxl, working out any formula's value in Python"}
_IMAGES = {"PIL": "open, resize, draw on and convert images with Pillow (`from PIL import Image`)"}
_OCR = {
    "pdfplumber": "get a PDF's own text, if it has any, with pdfplumber",
    "PIL": "look at a scan yourself: show it with Pillow's `Image.open(path).show()`, and read it "
    "(for OCR, the operator can install the system package tesseract-ocr)",
}
_TESSERACT = {"pytesseract": "try `pytesseract.image_to_string(image)`, which needs the system's tesseract-ocr"}
_GRAPHS = {"networkx": "draw the graph with networkx and matplotlib (`nx.draw_networkx`)"}
_CHARTS = {"matplotlib": "draw it with matplotlib"}
_ANIMATION = {"PIL": "write an animated GIF with Pillow, or with matplotlib's `writer='pillow'`"}
_ARCHIVES = {"zipfile": "use `python -m zipfile` or `python -m tarfile`"}
_HTTP = {"requests": "use requests for the hosts that you may reach"}

# By the name in an import, in small letters. `sys` stands for a way that needs nothing installed.
MODULES = _table(
    ("fitz pymupdf pymupdf4llm", _PDF_TEXT | _PDF_IMAGES | _PDF_PAGES),
    ("pypdf2 pypdf3 pypdf4 pikepdf pdfrw", _PDF_PAGES),
    ("camelot tabula pdftotext pdfquery tika", _PDF_TEXT),
    ("pdf2image wand", _PDF_IMAGES | _IMAGES),
    ("fpdf fpdf2 weasyprint pdfkit xhtml2pdf borb md2pdf markdown_pdf", _NEW_PDF),
    ("docx2pdf pypandoc pdf2docx", _WORD | _NEW_PDF),
    ("docx2txt docx2python docxtpl docxcompose mammoth python_docx", _WORD),
    ("textract markitdown unstructured docling", _PDF_TEXT | _WORD | _SLIDES),
    ("python_pptx", _SLIDES),
    ("xlwt xlutils xlwings pyexcel win32com formulas pycel", _WORKBOOKS),
    ("pytesseract easyocr paddleocr ocrmypdf tesserocr", _TESSERACT | _OCR),
    ("cv2 skimage imageio imutils", _IMAGES | {"scipy": "filter, label and measure them with scipy.ndimage"}),
    ("pillow image", _IMAGES),
    ("moviepy ffmpeg av", _ANIMATION),
    (
        "xgboost lightgbm catboost",
        {
            "xgboost": "use xgboost",
            "sklearn": "use HistGradientBoostingClassifier or HistGradientBoostingRegressor from sklearn.ensemble",
        },
    ),
    ("torch tensorflow keras jax", {"sklearn": "use MLPClassifier or MLPRegressor from sklearn.neural_network"}),
    (
        "shap lime eli5",
        {
            "shap": "use shap",
            "sklearn": "use permutation_importance and PartialDependenceDisplay from sklearn.inspection",
        },
    ),
    ("imblearn", {"sklearn": "pass `class_weight='balanced'`, or use sklearn.utils.resample"}),
    ("umap hdbscan", {"sklearn": "use sklearn.manifold.TSNE or sklearn.cluster.HDBSCAN"}),
    ("optuna hyperopt skopt", {"sklearn": "use sklearn.model_selection.RandomizedSearchCV"}),
    ("scikit_learn scikit", {"sklearn": "write `import sklearn`"}),
    (
        "prophet fbprophet pmdarima sktime darts statsforecast",
        {"statsmodels": "forecast with SARIMAX, ExponentialSmoothing or STL from statsmodels.tsa.api"},
    ),
    ("lifelines sksurv", {"statsmodels": "use SurvfuncRight and PHReg from statsmodels.api"}),
    ("pingouin researchpy scikit_posthocs linearmodels", {"statsmodels": "use statsmodels and scipy.stats"}),
    ("pulp cvxpy ortools pyomo mip gurobipy", {"scipy": "use linprog, milp or minimize from scipy.optimize"}),
    ("numpy_financial", {"scipy": "write out the formula, and solve for a rate with scipy.optimize.brentq"}),
    ("numba numexpr bottleneck", {"numpy": "use plain NumPy"}),
    ("pyspark dask modin vaex pandasql", {"duckdb": "query files and DataFrames with `duckdb.sql(...)`"}),
    ("fastparquet tables pytables feather", {"pyarrow": "read and write Parquet or Feather with pyarrow"}),
    ("ydata_profiling pandas_profiling sweetviz", {"pandas": "use `df.describe(include='all')` and `df.isna().sum()`"}),
    (
        "kaleido nbformat",
        {"plotly": "call `fig.show()` or `fig.write_html(path)`", "matplotlib": "draw it with matplotlib to get a PNG"},
    ),
    ("altair bokeh plotnine holoviews pygal", _CHARTS | {"plotly": "make an interactive chart with plotly"}),
    ("wordcloud squarify mplfinance matplotlib_venn adjusttext missingno dataframe_image", _CHARTS),
    (
        "folium geopandas cartopy geoplot shapely",
        {
            "folium": "make an HTML map with folium",
            "plotly": "draw a map with plotly.express (choropleth, scatter_geo)",
        },
    ),
    ("geopy haversine", {"math": "work out distances with the haversine formula"}),
    ("graphviz pygraphviz pydot pydotplus igraph pyvis", _GRAPHS),
    ("community", {"networkx": "use `networkx.community.louvain_communities`"}),
    (
        "qrcode segno pyqrcode barcode",
        {
            "qrcode": "make a QR code with qrcode",
            "reportlab": "draw the code into a PDF with reportlab.graphics.barcode",
        },
    ),
    (
        "fuzzywuzzy thefuzz rapidfuzz levenshtein jellyfish",
        {"rapidfuzz": "use rapidfuzz", "difflib": "use difflib (get_close_matches, ratio)"},
    ),
    (
        "nltk spacy textblob gensim vadersentiment transformers sentence_transformers",
        {"sklearn": "count words and find topics with sklearn.feature_extraction.text, or judge the text yourself"},
    ),
    ("unidecode slugify", {"unicodedata": "strip accents with `unicodedata.normalize('NFKD', text)`"}),
    ("arabic_reshaper bidi", {"matplotlib": "give matplotlib the text as it is, since it shapes and orders it itself"}),
    ("chardet cchardet", {"charset_normalizer": "use `charset_normalizer.detect`"}),
    ("beautifulsoup4 beautifulsoup html2text", {"bs4": "write `from bs4 import BeautifulSoup`"}),
    ("pyyaml ruamel", {"yaml": "write `import yaml`"}),
    ("toml tomli", {"tomllib": "read TOML with tomllib"}),
    ("xmltodict", {"lxml": "use lxml.etree"}),
    ("dateparser arrow pendulum python_dateutil", {"dateutil": "use dateutil.parser and zoneinfo"}),
    ("holidays workalendar", {"pandas": "use pandas.tseries.holiday, or list the dates"}),
    ("babel", {"sys": "format numbers with f-strings, such as `f'{x:,.2f}'`"}),
    ("faker", {"random": "make up the values with random"}),
    ("prettytable texttable rich", {"tabulate": "use tabulate, or `df.to_markdown()`"}),
    ("pytest nose", {"unittest": "use unittest, or plain asserts"}),
    ("aiohttp selenium playwright scrapy", _HTTP),
    ("ace_tools ace_tools_open caas_jupyter_tools", {"sys": "call `display(df)`, or print it"}),
    ("google", {"sys": "skip Colab's uploads and downloads: read and write files in /work"}),
    ("tkinter _tkinter turtle pygame pyqt5 pyqt6 streamlit dash gradio ipywidgets", _CHARTS),
)

COMMANDS = _table(
    ("soffice libreoffice lowriter unoconv", _WORD | _SLIDES | _WORKBOOKS | _NEW_PDF),
    ("pandoc antiword catdoc docx2txt", _WORD | _NEW_PDF),
    ("wkhtmltopdf pdflatex xelatex lualatex latexmk chromium google-chrome", _NEW_PDF),
    ("pdftotext pdfinfo", _PDF_TEXT),
    ("pdftoppm pdftocairo pdfimages mutool", _PDF_IMAGES),
    ("qpdf pdftk pdfunite pdfseparate gs", _PDF_PAGES),
    ("tesseract ocrmypdf", _OCR),
    ("convert magick identify mogrify exiftool", _IMAGES),
    ("ffmpeg", _ANIMATION),
    ("dot neato mmdc", _GRAPHS),
    ("gnuplot", _CHARTS),
    ("zip unzip 7z 7za", _ARCHIVES),
    ("jq", {"json": "use `python -m json.tool`, or Python's json"}),
    ("sqlite3", {"sqlite3": "use Python's sqlite3"}),
    ("duckdb", {"duckdb": "use Python's duckdb"}),
    ("csvlook csvcut csvstat in2csv xlsx2csv ssconvert xsv mlr", {"pandas": "use pandas"}),
    ("wget curl", _HTTP),
    ("tree", {"sys": "use `find .`"}),
    ("rg", {"sys": "use `grep -r`"}),
    ("bc", {"sys": "use `python -c`"}),
    ("xxd hexdump file", {"sys": "look at the bytes with `od -c | head`"}),
    ("sudo su", {"sys": "leave it out: nothing here runs as root"}),
    ("open xdg-open", {"sys": "leave it out: there is no screen, and the user gets the files in /work"}),
)

# The distributions that provide a module of another name.
DISTRIBUTIONS = {
    "attr": "attrs",
    "barcode": "python-barcode",
    "bio": "biopython",
    "bs4": "beautifulsoup4",
    "camelot": "camelot-py",
    "community": "python-louvain",
    "crypto": "pycryptodome",
    "cv2": "opencv-python-headless opencv-python opencv-contrib-python opencv-contrib-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "fpdf": "fpdf2",
    "imblearn": "imbalanced-learn",
    "jwt": "pyjwt",
    "levenshtein": "python-levenshtein",
    "odf": "odfpy",
    "pil": "pillow",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "pytables": "tables",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "slugify": "python-slugify",
    "tabula": "tabula-py",
    "umap": "umap-learn",
    "yaml": "pyyaml",
}
