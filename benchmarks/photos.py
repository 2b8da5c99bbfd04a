"""The waste photos on defaults, through HTTP, beside PyTorch doing the same.

Our time runs from the start of the upload to the version, and the peer's from opening the zip to
the fitted model, with its imports left out. The weights are on disk already. Each figure is the
median of the rounds, which take turns. The photos come from the folder in CHAINRULE_TEST_DATA.
"""

import argparse
import json
import os
import subprocess
import time
import zipfile
from io import BytesIO
from pathlib import Path

from PIL import Image

from benchmarks.measuring import medians, peak_memory
from chainrule.formats.pretrained import BASES, DEFAULT_BASE
from tests.support.samples import drawings, saved, zipped
from tests.support.service import Service, checked

PEER = (".venv-peers/bin/python", str(Path(__file__).with_name("photos_peer.py")))


def run_ours(service, train, seed):
    started = time.perf_counter()
    service.upload("waste", train.read_bytes())
    job = service.train(model="waste", dataset="waste", seed=seed)
    seconds = time.perf_counter() - started
    path = f"models/waste/evaluate?version={job['version']}"
    metrics = checked(service.post(path, {"dataset": "test"}), 200)["metrics"]
    return {"accuracy": metrics["accuracy"], "seconds": seconds}


def many(service, train, count, base):
    """Each is another crop of a training photo."""
    with zipfile.ZipFile(train) as archive:
        photos = [(name, Image.open(BytesIO(archive.read(name)))) for name in archive.namelist()]
    files = {}
    for number in range(count):
        (name, photo), shift = photos[number % len(photos)], number // len(photos)
        box = (
            shift % 10,
            shift // 10,
            photo.width - 10 + shift % 10,
            photo.height - 10 + shift // 10,
        )
        files[name.replace(".jpg", f"-{shift}.jpg")] = saved(photo.crop(box))
    content, started = zipped(files), time.perf_counter()
    with peak_memory(service) as peak:
        service.upload("many", content)
        service.train(model="many", dataset="many", base=base)
    print(f"\n{count:,} photos: {time.perf_counter() - started:.0f} s, and {peak}")


def main():
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--many", type=int, default=50_000, help="photos, for the memory")
    options, base = parser.parse_args(), BASES[DEFAULT_BASE]
    weights = hf_hub_download(base.repository, "model.safetensors", revision=base.revision)
    train, test = (
        Path(os.environ["CHAINRULE_TEST_DATA"], f"images/waste-{part}.zip")
        for part in ("train", "test")
    )
    with Service() as service:
        service.train(model="warm-up", dataset=service.upload("warm-up", zipped(drawings()))["id"])
        service.upload("test", test.read_bytes())
        ours, theirs = medians(
            (
                run_ours(service, train, seed),
                json.loads(subprocess.check_output([*PEER, weights, train, test])),
            )
            for seed in range(options.rounds)
        )
        for name, found in (("chainrule", ours), ("PyTorch", theirs)):
            print(f"{name}: {found['accuracy']:.3f} in {found['seconds']:.1f} s")
        print(f"Its time ÷ ours: {theirs['seconds'] / ours['seconds']:.2f}", flush=True)
        if options.many:
            many(service, train, options.many, DEFAULT_BASE)


if __name__ == "__main__":
    main()
