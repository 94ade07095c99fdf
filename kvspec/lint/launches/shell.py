"""Cuts a shell script into commands, and fills in its variables. `shlex` then makes the words."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

MAX_EXPANSION = 2**20

_SINGLE, _DOUBLE = r"'[^']*'", r'"(?:[^"\\]|\\.)*"'
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`"
_WORD = rf"""(?:{_SINGLE}|{_DOUBLE}|{_SUBSTITUTION}|\$\{{[^}}]*\}}|\\[^\n]|[^\s'"\\;&|<>()])"""
_PIECE = re.compile(
    rf"""
      (?P<comment>`\#[^`]*`|(?<![^\s;])\#[^\n]*)
    | (?P<continuation>\\[ \t]*(?:\n|\Z))
    | (?P<here_document><<-?\s*['"]?(?P<end>\w+)['"]?(?P<rest>[^\n]*)\n(?P<content>.*?)^\s*(?P=end)\s*$)
    | (?P<placeholder><[A-Za-z][\w -]{{0,60}}>)
    | (?P<redirection>(?:(?<!\S)\d|&)?(?:>>?|<)&?[ \t]*{_WORD}+)
    | (?P<open>(?<==)\() | (?P<close>\)) | (?P<separator>[\n;&|(])
    | (?P<text>{_SINGLE}|{_DOUBLE}|{_SUBSTITUTION}|\$\{{[^}}]*\}}|\\.|[^'"])
    | (?P<unclosed>['"])
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_VARIABLE = r"\$(?P<bare>[A-Za-z_]\w*|[\d@*])|\$\{(?P<braced>(?:[^{}]|\$\{[^{}]*\})*)\}"
_UNQUOTED = re.compile(rf"{_SINGLE}|(?P<quoted>{_DOUBLE})|\\.|(?P<run>{_SUBSTITUTION})|{_VARIABLE}", re.DOTALL)
_QUOTED = re.compile(rf"\\.|(?P<run>{_SUBSTITUTION})|{_VARIABLE}", re.DOTALL)
_ASSIGNMENT = re.compile(rf"\s*(?P<name>[A-Za-z_]\w*)(?P<adds>\+?)=(?:\((?P<items>.*)\)\s*$|(?P<value>{_WORD}*))", re.S)
_KEYWORDS = re.compile(r"\s*(?:(?:then|else|do|export|local|readonly|declare(?: -\w+)?|\{)(?:\s+|$)|ExecStart=)*")
_FLAG_AHEAD = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n){0,50}[ \t]*--?[A-Za-z]")
_OPENERS, _CLOSERS = ("if", "case"), ("fi", "esac")


def unset(name: str) -> str:
    return "${" + re.sub(r"[^\w.@ -]", "", name) + "}"


@dataclass
class Shell:
    inherited: Mapping[str, str]
    variables: dict[str, list[str]] = field(default_factory=dict)
    """A plain variable is an array of one."""
    files: dict[str, str] = field(default_factory=dict)
    """What the script writes with `cat > FILE <<END`."""
    branches: int = 0
    expanded: int = 0

    def commands(self, script: str) -> Iterator[list[str]]:
        for command, is_conditional in self._cut(script):
            command = command[len(_KEYWORDS.match(command)[0]) :]  # type: ignore[index]
            while assignment := _ASSIGNMENT.match(command):
                self._assign(assignment, is_conditional or self.branches > 0)
                command = command[assignment.end() :]
            if words := self.words(command):
                self.branches += (words[0] in _OPENERS) - (words[0] in _CLOSERS)
                if words[0] == "for" and words[1:]:
                    self.variables[words[1]] = [unset(words[1])]
                yield words

    def words(self, text: str) -> list[str]:
        return shlex.split(_UNQUOTED.sub(self._unquoted, text))

    def interpolate(self, text: str) -> str:
        """As Compose does it, with no regard for quotes."""
        return re.sub(rf"\$\$|{_VARIABLE}", lambda each: "$" if each[0] == "$$" else " ".join(self._value(each)), text)

    def _cut(self, script: str) -> Iterator[tuple[str, bool]]:
        """Each command, and whether it depends on a test just before it."""
        command, in_array, after_test, redirection = "", False, False, ""
        for piece in _PIECE.finditer(script + "\n"):
            kind, text = piece.lastgroup, piece[0]
            if kind == "unclosed" and "vllm" in command:
                raise ValueError(f"line {script.count(chr(10), 0, piece.start()) + 1}: a quote is never closed")
            if kind == "here_document" and (target := re.search(r">\s*(\S+)", piece["rest"] + redirection)):
                self.files[target[1].strip("'\"").rpartition("/")[2]] = self.interpolate(piece["content"])
            redirection = text if kind == "redirection" else redirection
            # People put comments and blank lines within a command, though a shell would end it there.
            goes_on = text == "\n" and _FLAG_AHEAD.match(script, piece.end())
            if kind in ("open", "close") and (in_array or kind == "open"):
                command, in_array = command + text, kind == "open"
            elif kind in ("separator", "close") and not in_array and not goes_on:
                if command.strip():
                    yield command, after_test
                    after_test = text in "&|" and command.lstrip().startswith(("[", "test "))
                command = ""
            elif kind == "placeholder":
                command += shlex.quote(unset(text))
            else:
                command += text if kind == "text" else "" if text == "\\\n" else " "

    def _assign(self, assignment: re.Match[str], is_conditional: bool) -> None:
        name, items = assignment["name"], assignment["items"]
        value = self.words(items) if items is not None else [" ".join(self.words(assignment["value"]))]
        if is_conditional:
            # Whether the branch is taken is not known.
            value = [unset(name)]
        before = self.variables.get(name, []) if assignment["adds"] else []
        self.variables[name] = [*before, *value] if items is not None else ["".join([*before, *value])]

    def _unquoted(self, piece: re.Match[str]) -> str:
        if piece["quoted"]:
            return _QUOTED.sub(self._quoted, piece[0]) if piece[0] not in ('"$@"', '"${@}"') else ""
        if piece[0][0] not in "$`":
            return piece[0]
        value = " ".join(self._value(piece))
        return shlex.join(re.findall(r"(?:\$\{[^}]*\}|\S)+", value))

    def _quoted(self, piece: re.Match[str]) -> str:
        if piece[0][0] == "\\":
            return {"\\\n": "", "\\$": "$"}.get(piece[0], piece[0])
        return '" "'.join(re.sub(r'["\\]', r"\\\g<0>", item) for item in self._value(piece))

    def _value(self, piece: re.Match[str]) -> list[str]:
        expression = piece["bare"] or piece["braced"]
        if expression is None:
            return [unset(f"the output of {(piece[0].strip('$(`)').split() or [''])[0]}")]
        if expression in ("@", "*"):
            return []
        parts = re.fullmatch(r"(\w+)(?:\[[@*]\])?(?:(:?[-=+?])(.*))?", expression, re.DOTALL)
        if not parts:
            return [unset(expression)]
        name, operator, other = parts[1], parts[2] or "", parts[3]
        value = self.variables.get(name, [self.inherited[name]] if name in self.inherited else None)
        is_set = value is not None and (any(value) or ":" not in operator)
        if operator.endswith(("-", "=")) and not is_set:
            value = [" ".join(self.words(other))]
            self.variables |= {name: value} if operator.endswith("=") else {}
        elif operator.endswith("+"):
            return self.words(other) if is_set else []
        self.expanded += sum(len(item) + 1 for item in value or ())
        if self.expanded > MAX_EXPANSION:
            raise ValueError(f"its variables expand to more than {MAX_EXPANSION:,} characters")
        return [unset(name)] if value is None else value
