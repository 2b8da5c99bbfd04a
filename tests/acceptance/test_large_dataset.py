"""Workers memory-map datasets, so what they can train on is bounded by the disk."""

import io

import numpy as np
import psutil

from benchmarks.faults.deployments import job_processes
from chainrule.limits import MB
from tests.support.service import XOR, Service, checked, dense_architecture


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_dataset_of_twice_the_memory_that_a_job_may_take_trains():
    x = np.random.default_rng(0).standard_normal((65_536, 1024), np.float32)
    parts = {"x": npy(x), "y": npy((x[:, 0] > 0).astype(int))}
    with Service("serve", "--workers", 1) as service:
        checked(service.post("datasets?name=large", files=parts), 201)
        service.upload("xor", XOR)
        service.train(model="xor", dataset="xor", epochs=1)
        [process] = job_processes(service)
        # This limit counts private memory, and not files that are mapped for reading.
        allowed = process.memory_info().data + 128 * MB
        process.rlimit(psutil.RLIMIT_DATA, (allowed, allowed))
        assert x.nbytes == 256 * MB

        architecture = dense_architecture(1024, (1, "sigmoid"))
        request = {"model": "large", "dataset": "large", "architecture": architecture, "seed": 1}
        job = service.train(**request, epochs=2, validation_split=0.2)
        assert job["attempt"] == 1 and job["metrics"]["val_accuracy"] > 0.9
