"""Whatever stops a command is one line and exit status 2, since 1 would say that the engine has a fault."""

import sys
from pathlib import Path
from traceback import extract_tb
from typing import Any

import typer
from typer.core import TyperGroup

from kvspec.spec.errors import KvspecError


class ErrorsAsMessages(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.Abort):
            raise
        except Exception as error:
            if hasattr(error, "format_message"):  # A usage error, which typer prints itself.
                raise
            print(f"kvspec: {_message(error)}", file=sys.stderr)
            raise typer.Exit(2) from None


def _message(error: Exception) -> str:
    if isinstance(error, KvspecError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "matplotlib":
        return 'pictures need matplotlib: in kvspec\'s folder, pip install ".[plots]"'
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    frame, said = extract_tb(error.__traceback__)[-1], " ".join(str(error).split())
    where = f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})"
    return f"a fault in kvspec itself: {type(error).__name__} in {where}: {said}"
