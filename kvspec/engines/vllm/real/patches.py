"""All that differs from vLLM on a GPU. None of it touches scheduling, allocation or the indexing of KV."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
import triton.language as tl
from triton.language import semantic
from triton.runtime import autotuner, interpreter

from kvspec.engines.inspection import overwrite

PATCHES = [
    "TRITON_INTERPRET=1: Triton's kernels run as Python, and attention is vLLM's TRITON_ATTN",
    "a platform plugin and a worker subclass: the device is the CPU, with no memory pools, profiling or warm-up",
    "an executor subclass: it offers the scenario's memory, and collects each step's output as soon as it is issued",
    "a tiny random model, made of vLLM's Attention, ChunkedLocalAttention and MambaMixer2 layers",
    "its images come as embeddings, and attend in both directions where the scenario keeps them whole",
    "a logits processor: it steers sampling to the scenario's tokens, after the log-probabilities are taken",
    "the drafter's tokens are replaced by the scenario's, after it has run",
    "a connector plugin: it follows the scenario, and loads the KV that a second engine computes",
    "vllm.v1.worker.cpu.shm is imported: vLLM's own stand-ins for streams, events and pinned memory",
    "ModelRegistry, get_config and importlib's entry_points: lookups at start-up are cached or run in this process",
]


def _patch(owner: Any, name: str, value: object, why: str) -> None:
    overwrite(owner, name, value)
    PATCHES.append(f"{owner.__name__}.{name}: {why}")


def apply() -> None:
    """Before vLLM's worker is imported."""
    import_module("vllm.v1.worker.cpu.shm")
    _patch(torch.cuda, "get_device_capability", lambda device=None: (9, 0), "it only picks a tile size")
    _patch(torch.accelerator, "device_index", lambda index: nullcontext(), "there is no device to switch to")
    _patch(autotuner.Autotuner, "_bench", lambda *_, **__: [0.0], "tile sizes are not timed, so the first is taken")
    _mend_interpreter()
    _hasten_interpreter()


def _mend_interpreter() -> None:
    binary_op, launch = interpreter.InterpreterBuilder.binary_op, interpreter.GridExecutor.__init__

    def typed(*operands: Any) -> Any:
        result = binary_op(*operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def with_own_arguments(executor: Any, kernel: Any, names: Any, grid: Any, *rest: Any) -> None:
        launch(executor, kernel, names, (lambda arguments: grid(dict(arguments))) if callable(grid) else grid, *rest)

    _patch(interpreter.InterpreterBuilder, "binary_op", typed, "a comparison gives a boolean, as it does when compiled")
    _patch(interpreter.GridExecutor, "__init__", with_own_arguments, "a grid's function gets a copy of the arguments")


def _hasten_interpreter() -> None:
    patch_language, seen = interpreter._patch_lang, set()

    def once(kernel: Any) -> Any:
        if kernel.__module__ not in seen:
            seen.add(kernel.__module__)
            patch_language(kernel)
        return interpreter._LangPatchScope()

    _patch(interpreter, "_patch_lang", once, "for speed, the language stays interpreted between kernels")
    why = "for speed, since only debug mode reads its result"
    _patch(semantic.TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None, why)
