"""Writes the competition's data/ and solution.csv. Needs scikit-learn and Pillow.

    python make_data.py          # here, beside competition.toml
    python make_data.py FOLDER   # a complete competition there

The pictures are from Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository), as scikit-learn ships them. Anyone can look their labels up,
so this competition is for practice.
"""

import argparse
import csv
import shutil
from collections.abc import Iterable
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).resolve().parent
TEST_PICTURES = 500
DARKEST = 16


def write_labels(path: Path, rows: Iterable[tuple[int, int]]) -> None:
    with open(path, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("id", "label"), *rows])


def make(folder: Path) -> None:
    digits = load_digits()
    pictures = (digits.images * 255 / DARKEST).round().astype("uint8")
    train, test = train_test_split(
        range(len(pictures)), test_size=TEST_PICTURES, stratify=digits.target, random_state=0
    )
    # Numbered after the shuffle: in scikit-learn's order, a picture's place gives its label away.
    numbered = list(enumerate([*train, *test], 1))
    parts = {"train": numbered[: len(train)], "test": numbered[len(train) :]}
    for part, members in parts.items():
        (folder / "data" / part).mkdir(parents=True, exist_ok=True)
        for number, source in members:
            Image.fromarray(pictures[source]).save(folder / "data" / part / f"{number}.png")
    for name, part in (("data/train.csv", "train"), ("solution.csv", "test")):
        write_labels(folder / name, ((n, digits.target[source]) for n, source in parts[part]))
    write_labels(folder / "data/sample_submission.csv", ((n, 0) for n, _ in parts["test"]))
    if folder.resolve() != HERE:
        for name in ("competition.toml", "baseline.ipynb"):
            shutil.copyfile(HERE / name, folder / name)
    print(f"{folder}: {len(train)} pictures to train on, {len(test)} to name")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the digits competition's data.")
    parser.add_argument("folder", nargs="?", type=Path, default=HERE)
    make(parser.parse_args().folder)
