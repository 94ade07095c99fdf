"""Loaded in the worker through `scheduler=`. It builds whichever class a file names at that moment."""

import os
from pathlib import Path
from pkgutil import resolve_name

from vllm.v1.core.sched.scheduler import Scheduler


class Chosen(Scheduler):
    def __new__(cls, *args, **kwargs):
        return resolve_name(Path(os.environ["CHOICE"]).read_text())(*args, **kwargs)
