"""The default network on public texts, through HTTP, beside TF-IDF with logistic regression.

Every fifth row is the test set, but banking has its own, and spam's repeated rows are dropped. Our
time runs from submitting the job to its end, and the peer's covers `fit`. Each figure is the median
of the rounds, which take turns. The texts come from the folder that CHAINRULE_TEST_DATA names.
"""

import argparse
import csv
import io
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import medians, peak_memory
from tests.support.samples import messages
from tests.support.service import Service, checked
from tests.support.uploads import csv_of

PEER = (".venv-peers/bin/python", str(Path(__file__).with_name("text_peer.py")))


def rows_in(file, text, label, encoding="utf-8-sig"):
    with Path(os.environ["CHAINRULE_TEST_DATA"], "text", file).open(encoding=encoding) as lines:
        return [(row[text], row[label]) for row in csv.DictReader(lines)]


def by_fifths(rows):
    return [row for i, row in enumerate(rows) if i % 5 != 4], rows[4::5]


def cases():
    parts = ("banking-train.csv", "banking-test.csv")
    return {
        "banking": [rows_in(file, "text", "category") for file in parts],
        "amazon": by_fifths(rows_in("amazon.csv", "reviewText", "Positive")),
        "spam": by_fifths(list(dict.fromkeys(rows_in("spam.csv", "text", "label", "latin-1")))),
    }


def as_csv(rows):
    csv.writer(file := io.StringIO()).writerows([("text", "label"), *rows])
    return file.getvalue().encode()


def run_ours(service, name, seed):
    started = time.perf_counter()
    job = service.train(model=name, dataset=f"{name}-0", target="label", seed=seed)
    seconds = time.perf_counter() - started
    path = f"models/{name}/evaluate?version={job['version']}"
    metrics = checked(service.post(path, {"dataset": f"{name}-1"}), 200)["metrics"]
    return {"accuracy": metrics["accuracy"], "seconds": seconds}


def compare(service, name, parts, rounds):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}-{number}") for number in range(2)]
        for path, rows in zip(paths, parts, strict=True):
            path.write_bytes(as_csv(rows))
            service.upload(path.name, path.read_bytes())
        runs = [
            (run_ours(service, name, seed), json.loads(subprocess.check_output([*PEER, *paths])))
            for seed in range(rounds)
        ]
    ours, theirs = medians(runs)
    cells = [f"{side['accuracy']:.4f} in {side['seconds']:.1f} s" for side in (ours, theirs)]
    gain, ratio = ours["accuracy"] - theirs["accuracy"], theirs["seconds"] / ours["seconds"]
    print(f"| {name} | {' | '.join(cells)} | {gain:+.4f} | {ratio:.1f} |", flush=True)


def million(service, rows):
    """Each text is one of banking's, with a word from the reviews and a number added."""
    draw, found = random.Random(0), cases()
    words = [word for text, _ in found["amazon"][0] for word in text.split()]
    texts = [
        (f"{text} {draw.choice(words)} {draw.randrange(10**5)}", label)
        for text, label in draw.choices(found["banking"][0], k=rows)
    ]
    service.upload("million", as_csv(texts))
    started = time.perf_counter()
    with peak_memory(service) as peak:
        service.train(model="million", dataset="million", target="label")
    seconds = time.perf_counter() - started
    print(f"\n{rows:,} texts: {seconds:.0f} s, and {peak}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--many", type=int, default=1_000_000, help="texts, for the memory")
    options = parser.parse_args()
    with Service() as service:
        service.upload("warm-up", csv_of(messages()))
        service.train(model="warm-up", dataset="warm-up", target="topic")
        print(
            "| Texts | chainrule | TF-IDF | Accuracy gained | Its time ÷ ours |\n"
            + "|---" * 5
            + "|"
        )
        for name, parts in cases().items():
            compare(service, name, parts, options.rounds)
        if options.many:
            million(service, options.many)


if __name__ == "__main__":
    main()
