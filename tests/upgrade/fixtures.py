"""What the writer of a fixture and its tests must do alike."""

import hashlib
import tarfile

import numpy as np

from tests.support.service import checked

ARCHIVE, EXPECTED = "data.tar.xz", "expected.json"


def unpack(fixture, data_dir):
    with tarfile.open(fixture / ARCHIVE) as archive:
        archive.extractall(data_dir, filter="data")


def halve_checkpoints(data_dir):
    """Halve the weights in every checkpoint of a copy.

    A job that starts over ends exactly as one that resumes, so its end alone proves nothing. After
    this, only a job that has read its checkpoint can follow the recorded course.
    """
    for path in data_dir.glob("files/*/jobs/*/checkpoints/*.npz"):
        with np.load(path) as archive:
            arrays = dict(archive)
        weights = [key for key in arrays if key.endswith(".values")]
        assert weights, list(arrays)
        np.savez(path, **arrays | {key: arrays[key] / 2 for key in weights})


def succeeded(service, path):
    """The job or sweep at this path, once it has ended well."""
    ended = checked(service.get(path, params={"wait": 240}))
    assert ended["status"] == "succeeded", ended
    return ended


def predict(service, model, instances, version=None):
    body = {"instances": instances}
    reply = checked(service.post(f"models/{model}/predict", body, params={"version": version}))
    wanted = ("version", "predictions", "classes", "class_names")
    return {key: reply[key] for key in wanted if key in reply}


def all_rows(service, dataset):
    rows, cursor = [], 0
    while cursor is not None:
        page = checked(service.get(f"datasets/{dataset}/rows?limit=1000&cursor={cursor}"))
        rows, cursor = rows + page["items"], page["next"]
    return rows


def digest(content):
    return hashlib.sha256(content).hexdigest()


def weights_digest(weights):
    return digest(b"".join(np.asarray(weight, "<f4").tobytes() for weight in weights))
