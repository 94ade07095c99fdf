"""The sentences that the source has beside its fields."""

import ast
import inspect
from functools import cache
from itertools import pairwise


@cache
def field_sentences(cls: type) -> dict[str, str]:
    definition = ast.parse(inspect.getsource(cls)).body[0]
    assert isinstance(definition, ast.ClassDef)
    sentences = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(sentence))):
                sentences[name] = " ".join(sentence.split())
    return sentences
