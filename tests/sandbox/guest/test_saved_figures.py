"""A figure that was saved is shown without being drawn again, unless the file would show something else."""

import pytest

from reachbox import Runner
from tests.conftest import require

START = (
    "import matplotlib.pyplot as plt\nfig, ax = plt.subplots(figsize=(3, 2))\n(line,) = ax.plot([1, 2], label='a')\n"
)


@pytest.fixture(scope="module")
def runner():
    with Runner(require("native")) as runner:
        yield runner


@pytest.mark.parametrize(
    "code",
    [
        "plt.tight_layout(); plt.savefig('a.png')",
        "plt.savefig('a.png', dpi=150, bbox_inches='tight'); plt.show()",
        "fig.tight_layout(); fig.savefig('a.png', dpi=50)",
    ],
)
def test_the_display_of_an_unchanged_figure_is_its_file(runner, code):
    result = runner.run(START + code)
    assert [display.data for display in result.displays] == [result.files["a.png"]]


@pytest.mark.parametrize(
    "change",
    [
        "line.set_color('red')",
        "ax.plot([2, 1])",
        "line.remove()",
        "ax.set_xlim(0, 9)",
        "ax.set_title('t'); fig.canvas.draw()",
        "ax.grid(); plt.savefig('b.pdf')",
        "fig.set_size_inches(2, 2)",
        "ax.tick_params(labelsize=5)",
    ],
)
def test_a_figure_that_changed_after_it_was_saved_is_shown_as_it_is(runner, change):
    saved = runner.run(f"{START}plt.savefig('a.png', bbox_inches='tight')\n{change}")
    assert [each.data for each in saved.displays] == [each.data for each in runner.run(START + change).displays] != []


@pytest.mark.parametrize(
    "code",
    [
        "ax.legend(loc='upper left', bbox_to_anchor=(1.5, 1)); plt.savefig('a.png')",
        "plt.savefig('a.png', transparent=True, bbox_inches='tight')",
        "plt.savefig('a.png', dpi=900, bbox_inches='tight')",
    ],
)
def test_a_file_that_is_cut_off_or_hard_to_see_is_not_the_display(runner, code):
    result = runner.run(START + code)
    assert len(result.displays) == 1 and result.displays[0].data != result.files["a.png"]


@pytest.mark.parametrize("options", ["", ", dpi=30", ", transparent=True"])
def test_the_canvas_holds_after_saving_what_another_drawing_would_give(runner, options):
    code = f"plt.savefig('a.png'{options})\na = bytes(fig.canvas.buffer_rgba())\nfig.canvas.draw()\n"
    assert runner.run(START + code + "a == bytes(fig.canvas.buffer_rgba())").value == "True"
