"""Timing that both Python environments import, so that ours and the peers' are timed alike."""

import time

import numpy as np


def time_each(function, inputs, repeats=3):
    """The mean over `inputs` of the best of `repeats` calls, after a warm-up; and the outputs."""
    function(inputs[0])
    seconds, outputs = np.zeros((repeats, len(inputs))), []
    for repeat in range(repeats):
        for index, value in enumerate(inputs):
            started = time.perf_counter()
            output = function(value)
            seconds[repeat, index] = time.perf_counter() - started
            if repeat == 0:
                outputs.append(np.array(output))
    return float(seconds.min(axis=0).mean()), outputs
