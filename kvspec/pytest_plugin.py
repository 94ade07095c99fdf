"""The pytest options. Every pytest run loads this file, so the rest is imported only under --stateful."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kvspec")
    group.addoption("--stateful", action="store_true", help="also run kvspec's state machines on an engine")
    group.addoption("--stateful-only", action="store_true", help="run them, and collect no other tests")
    group.addoption("--kvspec-engine", metavar="ENGINE", help="the engine to check, such as vllm or vllm@0.16.0")
    group.addoption("--kvspec-baseline", metavar="FILE", help="findings that only xfail a test")
    group.addoption("--kvspec-corpus", metavar="DIR", help="saved scenarios to replay first")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("stateful") or config.getoption("stateful_only"):
        from kvspec.stateful.collection import Stateful

        config.pluginmanager.register(Stateful(config), "kvspec-stateful")
        return
    for option in ("--kvspec-engine", "--kvspec-baseline", "--kvspec-corpus"):
        if config.getoption(option) is not None:
            raise pytest.UsageError(f"{option} has no effect without --stateful")
