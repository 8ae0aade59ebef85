import csv
import io
from itertools import permutations

import pytest

from colloq_gpu.competitions.board import Place, Scored, rank, to_csv

SCORED = [
    Scored(1, "teacher", 0, 0.1, 0.1, True),
    Scored(2, "ann", 10, 0.6, 0.99, False),
    Scored(3, "bob", 20, 0.8, 0.7, False),
    Scored(4, "ann", 30, 0.8, 0.75, False),
    Scored(5, "eve", 40, 0.2, 0.9, False),
    Scored(6, "eve", 100, 1.0, 1.0, False),
    Scored(7, "teacher", 200, 0.5, 0.5, True),
]


def board(scored=SCORED, higher_is_better=True, deadline=100, private=False):
    return rank(scored, higher_is_better=higher_is_better, deadline=deadline, private=private)


def test_the_best_on_time_counts_and_a_tie_goes_to_the_earlier():
    for order in permutations(SCORED):
        assert board(order) == [
            Place(1, "bob", 0.8, 3, 1, False),
            Place(2, "ann", 0.8, 4, 2, False),
            Place(None, "teacher", 0.5, 7, 1, True),
            Place(3, "eve", 0.2, 5, 1, False),
        ]


def test_the_private_board_scores_the_submission_that_was_best_in_public():
    assert [(p.submission, p.score) for p in board(private=True)] == [
        (5, 0.9),
        (4, 0.75),
        (3, 0.7),
        (7, 0.5),
    ]


def test_lower_can_be_better():
    assert [place.submission for place in board(higher_is_better=False)] == [5, 7, 2, 3]


@pytest.mark.parametrize("deadline", [None, 101])
def test_moving_the_deadline_forgives_the_late(deadline):
    assert board(deadline=deadline)[0] == Place(1, "eve", 1.0, 6, 2, False)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ('Аня, "the" first', 'Аня, "the" first'),
        *((name, f"'{name}") for name in ("=1+1", "+7", "-a", "@a", " =1", "007", "TRUE", "mar1")),
        ("a;=1+1", "a;'=1+1"),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(name, cell):
    (row,) = csv.DictReader(io.StringIO(to_csv([Place(1, name, -0.5, 3, 2, False)])))
    assert (row["place"], row["user"], row["score"]) == ("1", cell, "-0.5")
