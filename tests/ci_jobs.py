"""Runs the commands of a recipe as a CI service would, in a scratch repository."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Recipe:
    variables: dict[str, str]
    commands: list[str]

    def run(self, commands, project, **overrides):
        """Stops at the first command that fails, and returns the last result."""
        for command in commands:
            environment = os.environ | self.variables | {name: str(value) for name, value in overrides.items()}
            result = subprocess.run(
                ["bash", "-e", "-c", command], cwd=project, env=environment, capture_output=True, text=True
            )
            if result.returncode:
                break
        return result


def load_recipe(name):
    document = yaml.safe_load((ROOT / "recipes" / f"{name}.yml").read_text())
    if "jobs" in document:
        (job,) = document["jobs"].values()
        return Recipe(document["env"], [step["run"] for step in job["steps"] if "run" in step])
    (step,) = document["steps"]
    # Buildkite fills in a single $ on upload, when the step's own variables are not yet set.
    assert not any("$" in command.replace("$$", "") for command in step["commands"])
    return Recipe(step["env"], [command.replace("$$", "$") for command in step["commands"]])


def git(project, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *settings, *arguments], cwd=project, check=True, capture_output=True)


def open_pull_request(project, edited):
    """Commits the folder `vllm` to `main`, adds a line to one file on `change`, and then moves `main` on.

    It ends on the merge of the two, as GitHub checks it out. kvspec's source is where the recipes look for it.
    """
    source = project / "third_party/kvspec"
    for folder in ("docs", "kvspec"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("LICENSE", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)

    def commit():
        git(project, "add", "vllm")
        git(project, "commit", "--message=Edit")

    git(project, "init", "--initial-branch=main")
    git(project, "remote", "add", "origin", project)
    commit()
    git(project, "switch", "--create", "change")
    (project / edited).write_text((project / edited).read_text() + "UNUSED = 1\n")
    commit()
    git(project, "switch", "main")
    (project / "vllm/later.py").touch()
    commit()
    git(project, "switch", "--create", "merged")
    git(project, "merge", "--no-ff", "--message=Merge", "change")
