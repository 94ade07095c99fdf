"""Roomy configs, one per feature. They show what an engine has, and warm it up before any clock runs."""

from dataclasses import replace

from kvspec.spec.config import Config, Group

_PLAIN, _FULL = Config(), Group("full")

CONTROLS: dict[str, tuple[Config, ...]] = {
    "prefix-cache": (replace(_PLAIN, prefix_cache=True),),
    "window": (replace(_PLAIN, groups=(Group("window", 32),)),),
    "chunked-local": (replace(_PLAIN, groups=(Group("chunked-local", 32),)),),
    "mamba": (replace(_PLAIN, groups=(_FULL, Group("mamba"))), replace(_PLAIN, groups=(Group("mamba"),))),
    "priority": (replace(_PLAIN, priority=True),),
    "abort": (_PLAIN,),
    "async": (replace(_PLAIN, async_steps=True),),
    "spec-decode": (
        replace(_PLAIN, drafter="ngram", drafts=2),
        replace(_PLAIN, drafter="eagle", drafts=2),
        replace(_PLAIN, drafter="draft-model", drafts=2),
    ),
}
"""An engine has a feature if it starts on any of these."""
