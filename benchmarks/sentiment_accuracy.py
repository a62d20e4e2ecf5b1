"""`python -m benchmarks.sentiment_accuracy FOLDER` scores `sentiment` and VADER on labelled texts.

FOLDER holds `test_text.txt` and `test_labels.txt` from datasets/sentiment in github.com/cardiffnlp/tweeteval, and the
three `*_labelled.txt` files of the Sentiment Labelled Sentences of Kotzias et al. (KDD 2015).
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

import duckmine


def lines(path):
    return path.read_text("utf-8").rstrip("\n").split("\n")


def labelled_sets(folder):
    """Each set's name, texts, and labels of -1, 0 or 1."""
    yield "tweets", lines(folder / "test_text.txt"), np.array(lines(folder / "test_labels.txt"), int) - 1
    for path in sorted(folder.glob("*_labelled.txt")):
        texts, labels = zip(*(line.rsplit("\t", 1) for line in lines(path)), strict=True)
        yield path.stem, texts, 2 * np.array(labels, int) - 1


def main(folder):
    con, vader = duckmine.connect(), SentimentIntensityAnalyzer()
    print("| set | texts | duckmine | VADER |\n|---|--:|--:|--:|")
    for name, texts, labels in labelled_sets(folder):
        con.register("texts", pa.table({"body": texts}))
        ours = np.sign(con.sql("FROM sentiment('texts', 'body')").fetchnumpy()["sentiment_score"])
        compound = np.array([vader.polarity_scores(text)["compound"] for text in texts])
        theirs = np.sign(compound) * (abs(compound) >= 0.05)  # its authors' threshold
        print(f"| {name} | {len(texts):,} | {np.mean(ours == labels):.1%} | {np.mean(theirs == labels):.1%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
