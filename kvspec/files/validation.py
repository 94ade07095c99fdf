"""Says in one line what is wrong with a file, and where."""

from pydantic import ValidationError

_PLAINER = {
    "unexpected_keyword_argument": "unknown key",
    "extra_forbidden": "unknown key",
    "missing": "missing",
}


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(
        "."
    )
    message = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{place}: {message}" if place else message
