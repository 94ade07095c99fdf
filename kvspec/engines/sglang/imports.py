"""Prepares the process for SGLang. Import it before anything of SGLang's."""

import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from kvspec.engines.worker import stubs

MODEL_FILES = {"llama", "gpt_oss", "qwen3_next"}


def prepare() -> None:
    stubs.stub("sgl_kernel", "torchvision", "IPython")
    # transformers checks it before it lets SGLang register its image processors.
    vars(import_module("torchvision"))["__version__"] = "0.99.0"
    torch.ops.sgl_kernel = import_module("sgl_kernel")
    # SGLang leaves files behind, and the worker's folder is removed with it.
    tempfile.tempdir = os.getcwd()
    if (package := find_spec("sglang")) and package.origin:
        # Its registry would import every model.
        models = {path.stem for path in Path(package.origin).with_name("srt").joinpath("models").iterdir()}
        os.environ["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join(models - MODEL_FILES)


prepare()
