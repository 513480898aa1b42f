"""display(), the forms of a final value, and libraries that would open a window."""

import re

import pytest

from tests.sandbox.guest.plain_python import outcome, under_plain_python
from tests.sandbox.jupyter import on_native

TABLE = "import pandas as pd\ntable = pd.DataFrame({'city': ['Oslo', 'Lyon'], 'share': [0.25, 0.75]})\n"
LOADED = "\nimport sys\nprint('IPython' in sys.modules)"


def mimes(result):
    return [display.mime for display in result.displays]


def test_a_table_is_printed_once_in_its_place_and_needs_no_ipython(runner):
    result = runner.run(TABLE + "print('before')\ndisplay(table, 'text')\nprint('after')" + LOADED)
    assert result.stdout == "before\n   city  share\n0  Oslo   0.25\n1  Lyon   0.75\n'text'\nafter\nFalse\n"
    assert (mimes(result), result.value, result.stderr) == (["text/html"], None, "")


def test_a_wide_table_keeps_all_of_its_columns(runner):
    result = runner.run("import pandas as pd\nwide = pd.DataFrame([range(1000, 1030)])\ndisplay(wide)\nwide")
    row = "| 0 | " + " | ".join(map(str, range(1000, 1030))) + " |"
    assert (result.stdout.splitlines()[1], result.value.splitlines()[1], len(result.displays)) == (row, row, 2)


def test_a_final_styler_is_its_formatted_table(runner):
    result = runner.run(TABLE + "table.style.format({'share': '{:.0%}'}).hide().set_caption('Shares')")
    assert result.value == "Shares\n| city | share |\n| Oslo | 25% |\n| Lyon | 75% |"
    assert (mimes(result), result.stdout) == (["text/html"], "")


def test_each_of_ipythons_classes_gives_its_text(runner):
    code = """
from IPython import get_ipython
from IPython.display import *
from IPython.core.display import display
display(HTML("<h1>A &amp; B</h1><script>x</script>"), Markdown("# C"), JSON({"é": [1]}), Latex("$d$"), Math("e"))
clear_output(wait=True)
display(FileLink("main.py"), Pretty("f"), SVG("<svg><text>label</text></svg>"))
display({"text/html": "<i>g</i>"}, {"text/plain": "h", "text/html": "<i>other</i>"}, raw=True)
display(1, display_id=True).update(2)
print(get_ipython())
Markdown("**end**")
"""
    result = runner.run(code)
    *first, svg, label, g, h, one, two, shell = result.stdout.splitlines()
    assert first == ["A & B", "# C", '{"é": [1]}', "$d$", r"$\displaystyle e$", "main.py", "f"]
    assert "An SVG image, which is not shown here" in svg
    assert (label, g, h, one, two, shell) == ("label", "g", "h", "1", "2", "None")
    assert (result.value, result.stderr, mimes(result)) == ("**end**", "", ["text/html"] * 5)


def test_a_scripts_own_classes_are_shown_by_their_methods(runner):
    code = """
class Page:
    def __repr__(self): return "Page()"
    def _repr_html_(self): return "<p>page</p>"
class Bundle:
    def _repr_mimebundle_(self, **_): return {"text/markdown": "bundle"}
class Broken:
    def _repr_html_(self): raise ValueError("oops")
display(Page(), Bundle(), Broken())
Bundle()
"""
    result = runner.run(code, files={"code.py": "raise SystemExit('not the library')"})
    assert re.fullmatch(r"page\nbundle\n<__main__.Broken at \w+>\n", result.stdout)
    assert (result.status, result.value, mimes(result)) == ("ok", "bundle", ["text/html"])
    assert result.stderr.endswith("ValueError: oops\n")


def test_images_of_any_kind_become_png_or_jpeg(runner):
    code = """
from IPython.display import Image as Shown
from PIL import Image
for kind in "png", "jpg", "gif":
    Image.new("RGB", (9, 9)).save(f"a.{kind}")
    display(Shown(f"a.{kind}"))
encoded = __import__("base64").b64encode(open("a.jpg", "rb").read()).decode()
display({"text/html": f"<img alt='b' src='data:image/jpeg;base64,{encoded}'><img src='data:image/png;base64,A'>"}, raw=True)
Image.new("CMYK", (9, 9)).show()
Image.new("I;16", (9, 9))
"""
    result = runner.run(code)
    assert mimes(result) == [
        "image/png",
        "image/jpeg",
        "image/png",
        "text/html",
        "image/jpeg",
        "image/png",
        "image/png",
    ]
    assert (result.stdout, result.stderr) == ("[image]\n" * 3 + "[img b][img]\n", "")


@pytest.mark.parametrize(
    "code",
    [
        "def display(x): print('own', x)\ndisplay(1)",
        "try: display\nexcept NameError: display = lambda x: print('own', x)\ndisplay(1)",
        "try: display('a')\nexcept NameError: print('plain')",
        "try: show = display\nexcept Exception: show = print\nshow('a')",
        "import builtins\nif hasattr(builtins, 'display'): display('a')\nelse: print('plain')",
        "print(display('a') if 'display' in dir(__builtins__) else 'plain')",
        "def shell():\n    try: return get_ipython()\n    except: return None\nif shell(): get_ipython().system('ls')",
        "import contextlib\nwith contextlib.suppress(NameError): print(get_ipython())",
        "if 'get_ipython' in globals(): print(get_ipython())",
        "# display\nimport builtins\nprint('display' in vars(builtins), '''\n!ls\n%time 1\nx?''', 7\n% 4)",
    ],
)
@on_native
def test_valid_python_that_has_or_tests_for_the_names_is_unchanged(runner, code):
    assert outcome(runner.run(code + LOADED)) == under_plain_python(code + LOADED)


@on_native
def test_display_works_inside_a_try_that_catches_everything(runner):
    code = "def main():\n    try: display({'display': 1})\n    except Exception as error: print(error)\nmain()"
    assert runner.run(code).stdout == "{'display': 1}\n"


@pytest.mark.slow
@on_native
def test_a_displayed_figure_is_shown_again_only_if_it_changed(runner):
    code = "import matplotlib.pyplot as plt\nfigure, axes = plt.subplots()\naxes.plot([1])\ndisplay(figure)\n"
    assert mimes(runner.run(code + "plt.show()")) == ["image/png"]
    assert mimes(runner.run(code + "axes.set_title('later');")) == ["image/png"] * 2


@pytest.mark.slow
@on_native
def test_sympy_statsmodels_and_polars_give_their_own_text(runner):
    code = """
import polars, statsmodels.api as sm, sympy
display(sympy.Symbol("x") ** 2, polars.DataFrame({"units": [7]}))
sm.OLS([1, 2, 3, 5, 4, 6, 7, 9], sm.add_constant(range(8))).fit().summary()
"""
    result = runner.run(code, timeout=120)
    assert result.stdout.startswith("x**2\nshape: (1, 1)\n") and result.stdout.count("units") == 1
    assert "OLS Regression Results" in result.value
    assert (mimes(result), result.stderr) == (["text/html"] * 2, "")


def test_tqdms_notebook_bar_is_the_plain_one(runner):
    result = runner.run("from tqdm import auto, notebook\nsum(notebook.tqdm([1, 2])) + sum(auto.trange(3))")
    assert (result.value, "2/2" in result.stderr, "3/3" in result.stderr) == ("6", True, True)


@on_native
def test_tables_in_a_loop_do_not_crowd_out_an_image(runner):
    code = "from PIL import Image\nfor _ in range(120): display({'text/html': 'a'}, raw=True)\nImage.new('L', (1, 1))"
    result = runner.run(code)
    assert (result.stdout, mimes(result)[-1], result.limits_hit) == ("a\n" * 120, "image/png", ("output",))
