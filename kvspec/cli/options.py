"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from kvspec.buckets.spec.config import BUCKET_FEATURES
from kvspec.spec.features import FEATURES

Engine = Annotated[
    str | None,
    typer.Argument(
        help="reference, vllm, vllm-ascend, vllm-gaudi, sglang or transformers, [@VERSION]; then "
        ",scheduler= ,connector= ,path= ,python= ,adapter= ,settings= ,vllm=. By default, `engine` under [tool.kvspec]."
    ),
]
ScenarioFile = Annotated[Path, typer.Argument(help="A scenario file.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a JSON report.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Save scenarios here, not in kvspec-findings.")]
JobSummary = Annotated[Path | None, typer.Option(metavar="FILE", help="Append a job summary in Markdown.")]
Time = Annotated[float | None, typer.Option(metavar="SECONDS", help="Search this long; 60 by default.")]
Scenarios = Annotated[int | None, typer.Option(min=1, metavar="N", help="Run N scenarios instead.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Random by default.")]
Features = Annotated[
    str | None,
    typer.Option(
        metavar="A,B", help=f"Only these of {', '.join(FEATURES)}. For buckets: {', '.join(BUCKET_FEATURES)}."
    ),
]
Corpus = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Replay the scenarios in DIR first, and under a time add to them.")
]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use N cores; all by default.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Do the I-th of N shares, for kvspec merge.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]
Baseline = Annotated[Path | None, typer.Option(metavar="FILE", help="Fail only on findings not in FILE.")]
UpdateBaseline = Annotated[bool, typer.Option("--update-baseline", help="Write that file.")]
