"""What the tests send to worker processes, which must be able to import it."""

import threading

import pyarrow.parquet as pq

_graphs = []


def count(counter):
    """Add one to the model's variable."""
    return counter.signatures["add"](amount=1)["total"].item()


def loads_so_far(model):
    """Count the loads that this worker has given its tasks. Each has a graph of its own."""
    _graphs.append(model.graph)
    return len(set(map(id, _graphs)))


def digits_of(model, images):
    return model(pixels=images)["digit"].tolist()


def pause_while_writing(started):
    """Make this worker stop for good in its second file, once some of it is written."""
    write, writers = pq.ParquetWriter.write_batch, []

    def write_and_pause(writer, batch):
        write(writer, batch)
        writers.append(writer)
        if writer is not writers[0]:
            started.touch()
            threading.Event().wait()

    pq.ParquetWriter.write_batch = write_and_pause
