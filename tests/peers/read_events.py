"""Prints, as a JSON line, the scalars that TensorBoard's own loader finds in a folder.

It does so again for each line on standard input, keeping what it has read, as a server does.
"""

import json
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

events = EventAccumulator(sys.argv[1], tensor_size_guidance={"scalars": 0})
while True:
    events.Reload()
    series = {
        tag: [
            [event.step, make_ndarray(event.tensor_proto).item()] for event in events.Tensors(tag)
        ]
        for tag in events.Tags()["tensors"]
    }
    print(json.dumps(series), flush=True)
    if not sys.stdin.readline():
        break
