"""Runs a script that is meant for a GPU under the interpreter: python on_the_cpu.py SCRIPT"""

import runpy
import sys

from kvspec.engines.vllm.real import adapter, worker
from kvspec.spec.config import Group


class Worker(worker.Worker):
    def determine_available_memory(self):
        return 2**24

    def compile_or_warm_up_model(self):
        from vllm.v1.worker.worker_base import CompilationTimes

        return CompilationTimes(0.0, 0.0)


if __name__ == "__main__":
    model = adapter.model_folder({f"model.layers.{index}.mixer": Group("full") for index in range(2)})
    sys.argv = [sys.argv[1], "--model", model, "--load-format", "dummy", "--worker-cls", "__main__.Worker"]
    runpy.run_path(sys.argv[0])["main"]()
