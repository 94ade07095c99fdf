"""A theorem and its verdict, as text."""

from kvspec.search.statements import Statement


def statement_text(statement: Statement) -> str:
    proof = statement.proof
    lines = [f"{statement.verdict}: {statement.name} ({proof.seconds:.1f} s)", f"  {statement.sentence}"]
    lines.append(f"  given {'; '.join(statement.premises)}")
    if proof.counterexample:
        lines.append(f"  false for {values_text(proof.counterexample)}")
    elif proof.witness:
        lines.append(f"  the premises hold for {values_text(proof.witness)}")
    if statement.note:
        lines.append(f"  {statement.note}")
    return "\n".join(lines)


def values_text(values: dict[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
