"""TF-IDF on words and characters with logistic regression. Runs in .venv-peers."""

import json
import sys
import time

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union


def main(*paths):
    train, test = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
    model = make_pipeline(
        make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        ),
        LogisticRegression(C=20, max_iter=1000),
    )
    started = time.perf_counter()
    model.fit(train["text"], train["label"])
    seconds = time.perf_counter() - started
    print(json.dumps({"accuracy": model.score(test["text"], test["label"]), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
