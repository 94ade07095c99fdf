"""Production sizes on vLLM: time and memory with the contract on, beside the bare engine's.

Usage: scale.py, or scale.py MINUTES to watch the memory of a search instead.
"""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from resource import RUSAGE_SELF, getrusage
from tempfile import TemporaryDirectory
from time import sleep

import psutil
from harness import ENGINE, cpu_seconds, timed_vllm

from kvspec.engines.worker.forks import collect_rarely
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add, Scenario


def load(requests=25, prompt=1280, output=100, pool=100_000, shared=0):
    config = Config(pool_blocks=pool, max_model_len=2**17 + 2048, token_budget=8192, max_running=256, prefix_cache=True)
    runs = [("common", shared)] * bool(shared)
    adds = (Add(f"r{n}", (*runs, (f"text{n}", prompt - shared)), output) for n in range(requests))
    return Scenario(config, tuple(adds))


LOADS = {
    "25 requests of 12,800 + 200 tokens": load(prompt=12_800, output=200),
    "ten times the requests": load(250, 12_800, 200),
    "ten times the prompt": load(prompt=128_000, output=200),
    "ten times the output": load(prompt=12_800, output=2000),
    "ten times the pool": load(prompt=12_800, output=200, pool=1_000_000),
    "256 requests of 128k, most of it shared": load(256, 2**17, 200, shared=2**17 - 1024),
    "256 requests of 128k": load(256, 2**17, 20),
}


def measure(name):
    collect_rarely()
    scenario = LOADS[name]
    with timed_vllm() as vllm:
        worker = vllm.backend
        idle, own = worker.ask(("peak",)), getrusage(RUSAGE_SELF).ru_maxrss
        began = cpu_seconds()
        result = vllm.examine(scenario)
        seconds = cpu_seconds() - began
        memory = worker.ask(("peak",)) - idle + (getrusage(RUSAGE_SELF).ru_maxrss - own) // 1024
        assert result.verdict == "holds", result
        worker.restart()
        # These requests arrive at once and all end, so the calls are known.
        calls = [("add", (add, time)) for time, add in enumerate(scenario.requests)] + [("step", ())] * result.steps
        starting, looping, _, peak = worker.ask(("bare", scenario.config, calls))
    bare = starting + looping
    return f"| {name} | {result.steps:,} | {seconds:.1f} | {bare:.1f} | {memory:,} | {peak - idle:,} |"


def watch(minutes):
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "kvspec", "check", ENGINE, "--time=100000", "--seed=1", "--jobs=1"]
        search = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for minute in range(1, minutes + 1):
            samples = []
            for _ in range(30):
                sleep(2)
                with suppress(psutil.Error):
                    samples.append(sum(each.memory_full_info().pss for each in (search, *search.children(True))))
            print(f"minute {minute}: at most {max(samples) // 2**20} MB", flush=True)
        search.terminate()
        search.wait()


if __name__ == "__main__":
    if sys.argv[1:]:
        watch(int(sys.argv[1]))
    else:
        print("| Load | Steps | Seconds | Bare | MB | Bare |")
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            for row in fresh.map(measure, LOADS):
                print(row, flush=True)
