"""A bucket file: lines of `(sequences, query, blocks)`, each a number, a list of numbers or a `range(...)`."""

import ast
from collections.abc import Sequence
from itertools import groupby, product
from math import prod

from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.spec.errors import Unsupported

MAX_BUCKETS = 300_000

Buckets = dict[Phase, list[Shape]]
"""Each list is sorted."""


def require_few(buckets: int) -> None:
    if buckets > MAX_BUCKETS:
        raise Unsupported(f"these settings make a grid of {buckets:,} buckets, and kvspec checks up to {MAX_BUCKETS:,}")


def parse_listing(text: str) -> Buckets:
    """A query of 1 makes a decode bucket. Anything else in a line is an error, since some engines evaluate it."""
    shapes: set[Shape] = set()
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        try:
            match ast.parse(line, mode="eval").body:
                case ast.Tuple([_, _, _] as parts):
                    values = list(map(_numbers, parts))
                case _:
                    raise ValueError
            count = prod(map(len, values))
        except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError, RecursionError):
            raise ValueError(f"line {number} of the bucket file is not of the form (1, [128, 256], range(4))") from None
        if len(shapes) + count > MAX_BUCKETS:
            raise ValueError(f"the bucket file may list at most {MAX_BUCKETS:,} buckets")
        shapes.update(map(Shape._make, product(*values)))
    return {
        "prompt": sorted(shape for shape in shapes if shape.query != 1),
        "decode": sorted(shape for shape in shapes if shape.query == 1),
    }


def listing_text(buckets: Buckets) -> str:
    groups = (group for shapes in buckets.values() for group in groupby(shapes, lambda shape: shape[:2]))
    return "".join(f"({count}, {query}, {[each.blocks for each in group]})\n" for (count, query), group in groups)


def _numbers(node: ast.expr) -> Sequence[int]:
    match node:
        case ast.List(items):
            return list(map(_number, items))
        case ast.Call(ast.Name("range"), arguments, []):
            return range(*map(_number, arguments))
    return [_number(node)]


def _number(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    raise ValueError
