"""The same scoring with pandas and onnxruntime, a chunk at a time. Runs in .venv-peers."""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

CHUNK_ROWS, RUN_ROWS = 500_000, 4_096


def scored(session, frame):
    columns = {
        each.name: frame[each.name].to_numpy(object if "string" in each.type else np.float32)
        for each in session.get_inputs()
    }
    parts = (
        session.run(
            None, {name: cells[start : start + RUN_ROWS] for name, cells in columns.items()}
        )[0]
        for start in range(0, len(frame), RUN_ROWS)
    )
    yes = np.concatenate(list(parts))[:, -1]
    classes = pd.Categorical.from_codes((yes > 0.5).astype(int), ["no", "yes"])
    return pd.DataFrame({"id": frame["id"], "class": classes, "no": 1 - yes, "yes": yes})


def main(model, source, form):
    started, result = time.perf_counter(), Path(source).with_name("theirs")
    session, writer = onnxruntime.InferenceSession(model), None
    if form == "csv":
        with result.open("w") as file:
            for number, frame in enumerate(pd.read_csv(source, chunksize=CHUNK_ROWS)):
                scored(session, frame).to_csv(file, header=not number, index=False)
    else:
        for batch in parquet.ParquetFile(source).iter_batches(CHUNK_ROWS):
            table = pa.Table.from_pandas(scored(session, batch.to_pandas()), preserve_index=False)
            writer = writer or parquet.ParquetWriter(result, table.schema)
            writer.write_table(table)
        writer.close()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps({"seconds": time.perf_counter() - started, "memory": memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])
