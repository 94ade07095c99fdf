"""The sentences that the source has beside its functions and fields."""

import ast
import inspect
from functools import cache
from itertools import pairwise


def summary_of(function: object) -> str:
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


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
