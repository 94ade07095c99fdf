"""Proves theorems, or puts them to a release's rules and replays the counterexamples on the engine."""

from collections.abc import Callable, Sequence

from kvspec.profiles import profile
from kvspec.proofs.questions import Question, questions
from kvspec.search.summary import Statement, Summary
from kvspec.solver.prover import prove, smallest_counterexample
from kvspec.solver.theorem import Theorem, premises_of
from kvspec.spec.errors import KvspecError
from kvspec.subjects.backends import Target

DEFAULT_SECONDS = 60.0
OnStart = Callable[[str, float], None]


def prove_theorems(theorems: Sequence[Theorem], seconds: float, summary: Summary, on_start: OnStart) -> None:
    for done, theorem in enumerate(theorems):
        on_start(f"proving: {theorem.name}", done / len(theorems))
        proof = prove(theorem.claim, seconds)
        verdict = "unknown" if proof.verdict == "vacuous" else proof.verdict
        note = "its premises cannot hold" if proof.verdict == "vacuous" else ""
        summary.statements.append(Statement(theorem.name, theorem.sentence, theorem.premises, proof, verdict, note))
    _conclude(summary)


def question_engine(target: Target, names: Sequence[str], seconds: float, summary: Summary, on_start: OnStart) -> None:
    if not target.profile:
        raise KvspecError(f"{target.description} runs a scheduler class of its own, which has no profile")
    asked = list(questions(profile(target.profile)))
    for name in names:
        if not any(question.name.startswith(name) for question in asked):
            raise KvspecError(f"with --engine, a name must begin one of {', '.join(each.name for each in asked)}")
    asked = [question for question in asked if question.name.startswith(tuple(names) or "")]
    summary.remarks.append(f"what is proved here is proved of the rules in {target.profile}, not of an engine's code")
    for done, question in enumerate(asked):
        on_start(f"proving: {question.name}", done / len(asked))
        proof = prove(question.claim, seconds)
        statement = Statement(question.name, question.sentence, premises_of(question.claim), proof, proof.verdict)
        if proof.verdict == "vacuous":
            statement.note = "these rules accept no such config"
        elif proof.verdict == "refuted":
            _replay(target, question, statement, seconds, summary)
        summary.statements.append(statement)
    _conclude(summary)


def _replay(target: Target, question: Question, statement: Statement, seconds: float, summary: Summary) -> None:
    statement.verdict = "unconfirmed"
    values = smallest_counterexample(question.claim, question.preferences, seconds)
    try:
        scenario = values and question.scenario(values)
    except ValueError:
        scenario = None
    if not scenario:
        statement.note = "no counterexample small enough to replay was found"
        return
    statement.proof.counterexample = values
    target.backend.restart()
    result = target.examine(scenario)
    summary.count(result)
    finding = result.finding
    if finding is None or finding.violation.property not in ("progress", "completion"):
        seen = finding.key if finding else f"{result.verdict} {result.reason}".strip()
        statement.note = f"{target.description} does not stall on it ({seen}), so kvspec's profile is wrong here"
        return
    statement.verdict, statement.note = "refuted", f"{target.description} confirms it as {finding.key}"
    summary.add_if_new(finding)


def _conclude(summary: Summary) -> None:
    verdicts = [statement.verdict for statement in summary.statements]
    summary.seconds = sum(statement.proof.seconds for statement in summary.statements)
    summary.counts = {verdict: verdicts.count(verdict) for verdict in verdicts}
    doubts = {
        "the solver did not decide everything": "unknown" in verdicts,
        "a counterexample was not confirmed": "unconfirmed" in verdicts,
        "nothing was proved": set(verdicts) == {"vacuous"},
    }
    summary.conclude(doubts, refuted="refuted" in verdicts)
