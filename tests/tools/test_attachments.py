"""The images and HTML that come with a run's reply."""

import io
import random
from pathlib import Path

import pytest
from PIL import Image

from reachbox.tools.sandbox.attachments import image_headers
from reachbox_guest import pictures
from tests.tools.conftest import shared_loop

SAVE = "from PIL import Image\n"


def sizes(reply):
    return {each.name: Image.open(io.BytesIO(each.data)).size for each in reply.attachments}


def encoded(size, kind, **options):
    return pictures.encode(Image.new("RGB", size), kind, **options)


@shared_loop
@pytest.mark.parametrize("agent", ["native", pytest.param("docker", marks=pytest.mark.slow)], indirect=True)
async def test_a_large_image_is_attached_smaller_and_saved_whole(agent):
    code = SAVE + "Image.new('L', (676, 9283)).save('tall.png'); Image.new('RGB', (3000, 1500)).save('wide.jpg')\n"
    reply = await agent.call("run_python", code=code + "Image.new('L', (2000, 9)).save('fits.png')")
    assert sizes(reply) == {"fits.png": (2000, 9), "tall.png": (146, 2000), "wide.jpg": (2000, 1000)}
    assert [each.mime for each in reply.attachments] == ["image/png", "image/png", "image/jpeg"]
    assert "tall.png (676 x 9283), wide.jpg (3000 x 1500)" in " ".join(reply.data["notes"])
    files = await agent.files()
    assert (Image.open(io.BytesIO(files["tall.png"])).size, files["fits.png"]) == (
        (676, 9283),
        reply.attachments[0].data,
    )


@shared_loop
async def test_a_large_figure_of_a_session_is_scaled_and_reaches_the_user_whole(agent):
    reply = await agent.call("run_python", code=SAVE + "Image.new('L', (4000, 40))", session="a", end_session=True)
    assert [*sizes(reply).values()] == [(2000, 20)]
    assert [Image.open(Path(path)).size for path in reply.data["saved_to"]] == [(4000, 40)]


@shared_loop
async def test_a_damaged_image_is_named_and_not_attached(agent):
    code = SAVE + "Image.effect_noise((99, 99), 9).save('cut.png'); open('cut.png', 'r+').truncate(99);"
    reply = await agent.call("run_python", code=code)
    assert reply.attachments == ()
    assert any(note.startswith("Not attached") and "cut.png" in note for note in reply.data["notes"])


@shared_loop
@pytest.mark.parametrize("session", [{}, {"session": "again"}])
async def test_an_image_that_is_saved_again_is_attached_again(agent, session):
    for last in False, True:
        ending = {"end_session": last} if session else {}
        reply = await agent.call("run_python", code=SAVE + "Image.new('L', (2, 2)).save('a.png')", **session, **ending)
        assert (sizes(reply), [file["path"] for file in reply.data["files"]]) == ({"a.png": (2, 2)}, ["a.png"])


@shared_loop
async def test_images_that_are_left_out_are_counted(agent):
    code = SAVE + "for n in range(12): Image.new('L', (1, 1)).save(f'{n}.png')\n"
    reply = await agent.call("run_python", code=code)
    assert len(reply.attachments) == 10 and "first 10 of 12 images" in " ".join(reply.data["notes"])
    reply = await agent.call("run_python", code=code + "Image.new('L', (1, 1))")
    assert len(reply.attachments) == 1 and "not the 12 it saved" in " ".join(reply.data["notes"])


@shared_loop
async def test_html_is_attached_after_the_images_and_within_a_limit(agent):
    code = (
        SAVE
        + "for html in '<b>a</b>', '<b>b</b><!--' + 'x' * 9_000_000 + '-->': display({'text/html': html}, raw=True)\n"
    )
    reply = await agent.call("run_python", code=code + "Image.new('L', (1, 1))")
    image, html = reply.attachments
    assert (image.mime, html.mime, html.data, reply.data["stdout"]) == ("image/png", "text/html", b"<b>a</b>", "a\nb\n")
    assert "1 of its HTML displays" in " ".join(reply.data["notes"])


def test_a_header_gives_the_size_and_a_damaged_one_never_raises():
    chance = random.Random(13)
    for _ in range(100):
        size = chance.randint(1, 2500), chance.randint(1, 9)
        kind, options = chance.choice(
            [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True, "comment": b"\xff\xc0"})]
        )
        data = encoded(size, kind, **options)
        assert (image_headers.size_of(data), image_headers.fits(data)) == (size, size[0] <= 2000)
        at = chance.randrange(len(data))
        assert not image_headers.fits(data[:at])
        image_headers.size_of(data[:at] + chance.randbytes(3) + data[at + 3 :])


@pytest.mark.slow
def test_noise_fits_too():
    noise = Image.frombytes("RGBA", (2100, 2100), random.Random(1).randbytes(4 * 2100**2))
    mime, data = pictures.fit(noise)
    assert (mime, image_headers.fits(data)) == ("image/jpeg", True)


@pytest.mark.parametrize(("values", "expected"), [((32768, 32768), (127, 127)), ((100, 355), (0, 255))])
def test_sixteen_bits_keep_their_tones_unless_they_are_dim(values, expected):
    image = Image.new("I;16", (2, 1))
    image.putdata(values)
    assert pictures.in_eight_bits(image).getextrema() == expected


def test_a_photograph_is_turned_upright():
    (exif := Image.Exif())[0x0112] = 6
    _, data = pictures.fit(Image.open(io.BytesIO(encoded((4000, 100), "JPEG", exif=exif))))
    assert image_headers.size_of(data) == (50, 2000)
