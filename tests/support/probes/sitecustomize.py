"""Functions that misbehave on purpose. A process gets them by having this folder on PYTHONPATH."""

import time
from pathlib import Path

from duckmine.declare import Points, checkpoint, parallel_map, row_function


@row_function(adds={"spun": "DOUBLE"}, example="")
def spin(points: Points, steps: int = 6000):
    """Creates the file `spinning`, and takes 10 ms a step."""
    Path("spinning").touch()
    for step in range(steps):
        checkpoint(step, steps)
        parallel_map(time.sleep, [0.005, 0.005])
    if steps > 1:
        Path("spun to the end").touch()
    return {"spun": points.values[:, 0]}


@row_function(adds={"broken": "DOUBLE"}, example="")
def broken(points: Points):
    """Fails as a faulty kernel would."""
    return {"broken": 1 // 0}
