"""`kvspec merge`."""

from pathlib import Path

from kvspec.cli import session
from kvspec.cli.outputs import Outputs
from kvspec.files.settings import load_settings
from kvspec.files.shards import load_shard
from kvspec.search.merging import merged


def merge(files: list[Path], outputs: Outputs) -> int:
    outputs = session.with_folder(outputs, load_settings(Path.cwd()))
    outputs.require_writable(*dict.fromkeys(files))
    return session.finish(merged({str(file): load_shard(file) for file in files}), outputs)
