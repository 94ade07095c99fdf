"""An executable specification of LLM token scheduling and KV-cache allocation.

These names are for the authors of adapters.
"""

from kvspec.harness.fake_kv import FakeKv
from kvspec.harness.recorder import Recorder, plain_layout, require_only
from kvspec.spec.config import Config, Group
from kvspec.spec.engine import Engine, Instance
from kvspec.spec.errors import Refused, Unsupported
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Access, Audit, Output, Trace, Work

__all__ = [
    "Access",
    "Add",
    "Audit",
    "Config",
    "Engine",
    "FakeKv",
    "Group",
    "GroupLayout",
    "Instance",
    "Layout",
    "Output",
    "Recorder",
    "Refused",
    "Trace",
    "Unsupported",
    "Work",
    "plain_layout",
    "require_only",
]
