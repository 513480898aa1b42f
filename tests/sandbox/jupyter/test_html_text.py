"""The text that a model reads in place of HTML."""

import random

import pytest

from reachbox_guest.jupyter.html_text import html_text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<style>p {}</style><p>One\n  <b>two</b> &lt;3<p>four<br>five", "One two <3\nfour\nfive"),
        ("<ul><li>a<li> b</ul>", "- a\n- b"),
        ("<pre>a\n  b</pre>c", "a\n  b\nc"),
        ("10<sup>2</sup>", "10^2"),
        ("<a href='https://example.com'>site</a> <a href='a.csv'>file</a>", "site (https://example.com) file"),
        ("<img src='data:image/png;base64,AAAA'><img src='a.png' alt='Sales'>", "[img][img Sales]"),
        ("<table><tr><td>a|b<td><tr><td><p>c<p>d<td>e</table>after", "| a\\|b |  |\n| c d | e |\nafter"),
        ("<table><tr><td><table><tr><td>a<td>b</table><td>c</table>", "| a b | c |"),
        ("</table></pre><table><tr><td colspan='x' rowspan='-1'>a", "| a |"),
    ],
)
def test_html_is_read_as_a_person_would(html, text):
    assert html_text(html) == text


@pytest.mark.parametrize("seed", range(20))
def test_a_merged_cell_is_in_every_place_that_it_covers(seed):
    choose, size = random.Random(seed).randint, 6
    grid, html = {}, "<table>"
    for row in range(size):
        html += f"<tr><th>r{row}"
        for column in range(size):
            if (row, column) not in grid:
                free = next((at for at in range(column, size) if (row, at) in grid), size) - column
                rows, columns = choose(1, min(3, size - row)), choose(1, min(3, free))
                grid |= {(row + i, column + j): f"{row}.{column}" for i in range(rows) for j in range(columns)}
                html += f"<td rowspan={rows} colspan={columns}>{row}.{column}</td>"
    expected = [f"| r{row} | {' | '.join(grid[row, column] for column in range(size))} |" for row in range(size)]
    assert html_text(html).splitlines() == expected
