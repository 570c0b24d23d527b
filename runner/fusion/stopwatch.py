"""The process that times the models of a product's trial in turns."""

import math
import time

import numpy as np
import onnxruntime

from fusewatch.runner.worker.channel import serve

TURNS = 15


class Stopwatch:
    def least_times(self, models: list[str], library: str) -> list[float]:
        """Returns the seconds of each model's quickest call. They have the same inputs."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.register_custom_ops_library(library)
        sessions = [onnxruntime.InferenceSession(each, options, ["CPUExecutionProvider"]) for each in models]
        random = np.random.default_rng(0)
        feed = {each.name: random.random(each.shape, np.float32) for each in sessions[0].get_inputs()}
        best = [math.inf] * len(sessions)
        for _ in range(TURNS):
            for side, session in enumerate(sessions):
                start = time.perf_counter()
                session.run(None, feed)
                best[side] = min(best[side], time.perf_counter() - start)
        return best


if __name__ == "__main__":
    serve(__name__, "Stopwatch")
