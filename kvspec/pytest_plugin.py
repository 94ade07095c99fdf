"""The pytest options. Every pytest run loads this file, so the rest is imported only under --stateful."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kvspec")
    group.addoption("--stateful", action="store_true", help="also run kvspec's state machines on an engine")
    group.addoption("--stateful-only", action="store_true", help="run them, and collect no other tests")
    group.addoption("--kvspec-engine", metavar="ENGINE", help="the engine to check, such as vllm or vllm@0.16.0")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("stateful") or config.getoption("stateful_only"):
        from kvspec.pytest_items import Stateful

        config.pluginmanager.register(Stateful(config), "kvspec-stateful")
    elif config.getoption("kvspec_engine") is not None:
        raise pytest.UsageError("--kvspec-engine has no effect without --stateful")
