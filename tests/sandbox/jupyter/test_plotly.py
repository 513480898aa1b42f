"""A plotly figure is a small page that a browser draws."""

import pytest

from tests.support.services import browser, chromium, page  # noqa: F401

pytestmark = pytest.mark.slow
FIGURE = "import plotly.graph_objects as go\nfigure = go.Figure(go.Bar(x=['a', 'b'], y=[3, 4]), {'title': 'Units/<b>day</b>'})\n"


def test_showing_a_figure_saves_it_once_and_says_where(runner):
    result = runner.run(FIGURE + "figure.show()\ndisplay(figure)\nfigure.update_layout(title='Other')", timeout=60)
    other, units = result.files
    assert units.startswith("plotly-units-day-") and result.stdout.count(f"saved as {units} ") == 2
    assert f"saved as {other} " in result.value
    assert max(map(len, result.files.values())) < 50_000
    assert (result.displays[-1].data, result.stderr) == (result.files[other], "")


def test_an_image_is_written_quietly_with_no_network_and_in_any_script(runner):
    code = """
figure.write_html('whole.html')
figure.write_image('a.png')
len({figure.update_layout(title=letter).to_image('png') for letter in "中文कखกข"})
"""
    result = runner.run(FIGURE + code, timeout=120)
    assert (result.value, result.stderr, result.egress) == ("6", "", ())
    assert result.files["a.png"].startswith(b"\x89PNG")
    assert b"* plotly.js v" in result.files["whole.html"]  # a page that was asked for works with no network


async def test_a_browser_draws_the_page_with_the_right_script_only(native, page, tmp_path):  # noqa: F811
    from reachbox import AsyncRunner

    code = FIGURE + "figure.show()\nimport plotly.offline\nopen('script', 'w').write(plotly.offline.get_plotlyjs())"
    async with AsyncRunner(native, pool=0) as runner:
        html, script = (await runner.run(code, timeout=60)).files.values()
    (path := tmp_path / "figure.html").write_bytes(html)
    served = [script]

    async def answer(route):
        await route.fulfill(
            body=served[0], content_type="text/javascript", headers={"access-control-allow-origin": "*"}
        )

    await page.route("https://**/*.js", answer)
    await page.goto(path.as_uri())
    await page.wait_for_selector(".bars .point")
    assert (await page.locator(".bars .point").count(), await page.text_content(".gtitle")) == (2, "Units/day")
    served[0] += b"// changed"
    await page.reload()
    assert "needs an internet connection" in await page.inner_text("body")
