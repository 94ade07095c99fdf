"""Hooks: from flags to a started engine core."""

import inspect
import pickle
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Any

from vllm.config import KVTransferConfig
from vllm.engine import arg_utils
from vllm.model_executor.models import registry
from vllm.v1.engine.core import EngineCore


def argument_parser() -> ArgumentParser:
    # Some releases choose their model runner by whether Triton is installed. On a GPU it is.
    vars(sys.modules[arg_utils.VllmConfig.__module__])["HAS_TRITON"] = True
    _start_faster()
    parser: ArgumentParser = arg_utils.EngineArgs.add_cli_args(arg_utils.FlexibleArgumentParser())
    return parser


def inner_settings() -> set[str]:
    """What this release has within its flags, named like flags."""
    return {f"--kv-transfer-config.{name}" for name in inspect.signature(KVTransferConfig).parameters}


def engine_config(arguments: Namespace) -> Any:
    return arg_utils.EngineArgs.from_cli_args(arguments).create_engine_config()


def executor_class(base: type) -> type:
    """The stand-in for vLLM's workers. Return a subclass to answer a call that it lacks."""
    return base


def new_core(config: Any, make_executor: Callable[[Any], Any]) -> Any:
    return EngineCore(config, make_executor, False)


def _start_faster() -> None:
    """None of this changes an answer, so a release that has moved these names is only slower."""
    # vLLM inspects a model in a process of its own, to keep CUDA out of this one. That takes ten seconds.
    vars(registry)["_run_in_subprocess"] = lambda inspection: inspection()
    # Some releases list every installed package several times for each engine, which doubles a scenario's cost.
    vars(metadata)["entry_points"] = cache(metadata.entry_points)
    # Reading a model's config.json is half of deriving the settings, and a search has only a few models.
    reader = vars(sys.modules[arg_utils.ModelConfig.__module__])
    if "get_config" in reader:
        reader["get_config"] = _remembered(reader["get_config"])


def _remembered(read: Callable[..., Any]) -> Callable[..., Any]:
    answers: dict[str, bytes] = {}

    def copy_of_answer(*args: Any, **kwargs: Any) -> Any:
        if (question := repr((args, kwargs))) not in answers:
            answers[question] = pickle.dumps(read(*args, **kwargs))
        return pickle.loads(answers[question])

    return copy_of_answer
