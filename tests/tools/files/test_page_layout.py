"""From where the words of a PDF page stand to its text. Each letter here is 5 wide and 10 high."""

import random

from reachbox_guest.filetools.documents.page_layout import arrange
from reachbox_guest.filetools.documents.phrases import Box, Phrase, RuledLines


def laid_out(placed, rules=()):
    phrases = [Phrase(text, x, y, x + 5 * len(text), y + 10, at) for at, (x, y, text) in enumerate(placed) if text]
    return [line for line in arrange(phrases, RuledLines(rules)).split("\n") if line]


def test_each_cell_stays_under_its_heading():
    rng = random.Random(1)
    for _ in range(300):
        width, ruled = rng.randint(2, 6), rng.random() < 0.5
        rows = [[f"Head{at}" for at in range(width)]]
        for _ in range(rng.randint(1, 8)):
            cells = rng.choices(["", "7", "(88)", "-", "1,200.50", "North East"], k=width - 2)
            rows.append([rng.choice(["12", "West"]), *cells, rng.choice(["0.5", "1,000"])])
        shares = rng.choices([0, 0.5, 1], k=width)  # of the spare room that is on a cell's left
        placed = [
            (100 * x + 10 + (80 - 5 * len(cell)) * shares[x] * (y > 0 or x % 2), 14 * y, cell)
            for y, row in enumerate(rows)
            for x, cell in enumerate(row)
        ]
        if rng.random() < 0.5:
            placed.sort(key=lambda each: each[0] // 100)  # drawn column by column
        rules = [Box(100 * x, -2, 100 * x, 14 * len(rows)) for x in range(width + 1)] * ruled
        assert laid_out(placed, rules) == [f"| {' | '.join(row)} |" for row in rows]


def test_no_word_is_lost_or_repeated_wherever_it_stands():
    rng = random.Random(2)
    for _ in range(200):
        texts = [f"w{at}" + rng.choice(["", " and some more words"]) for at in range(rng.randint(1, 40))]
        placed = [(rng.randrange(0, 500, rng.choice([1, 250])), rng.randrange(0, 200, 6), text) for text in texts]
        rules = [Box(x, 0, x, rng.randrange(200)) for x in rng.sample(range(500), rng.randrange(5))]
        shown = "".join(laid_out(placed, rules))
        assert sorted(shown.replace("|", "").replace(" ", "")) == sorted("".join(texts).replace(" ", ""))


def test_columns_of_prose_are_read_in_turn_below_a_header_and_a_title():
    top = [(0, 0, "A header"), (400, 0, "Confidential"), (220, 30, "The title")]
    left, right = (
        [(x, 60 + 12 * y, f"this line of the column is number {y}".ljust(45, ".")) for y in range(8)] for x in (0, 250)
    )
    expected = ["A header   Confidential", "The title", *(text for _, _, text in left + right)]
    assert laid_out(top + left + right) == expected
    assert laid_out(top + [each for pair in zip(left, right, strict=True) for each in pair]) == expected


def test_a_table_of_sentences_is_still_a_table():
    rows = [("What is the term?", "Twelve whole months"), ("Who pays for it?", "The tenant pays it")] * 2
    placed = [(200 * x, 12 * y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row)]
    assert laid_out(placed) == [f"| {question} | {answer} |" for question, answer in rows]
