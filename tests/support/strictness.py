"""Two checks on the suite itself: CI skips nothing, and every rewrite rule fires in some test."""

import importlib
import os
from pathlib import Path

import pytest

import tensorkiln
from tensorkiln.rewrite import Rule

HARDWARE = "needs hardware:"  # The reason of a skip that CI allows starts with this.
FIRED = set()  # The function of each rule that has fired in this process.
FIRED_IN_WORKERS = set()  # Their names.


def pytest_addoption(parser):
    parser.addoption(
        "--check-rules",
        action="store_true",
        help="fail, and list them, if some rewrite rules fire in no test; for the whole suite",
    )


def pytest_configure(config):
    def recording(self, op):
        replacement = call(self, op)
        if replacement is not None:
            FIRED.add(self.function.__code__)
        return replacement

    if config.getoption("check_rules"):
        call, Rule.__call__ = Rule.__call__, recording


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(HARDWARE):
            report.outcome, report.longrepr = "failed", f"CI may not skip this test: {reason}"
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    FIRED_IN_WORKERS.update(getattr(node, "workeroutput", {}).get("fired", ()))


def pytest_sessionfinish(session):
    config, fired = session.config, set(map(_name, FIRED))
    if hasattr(config, "workeroutput"):
        config.workeroutput["fired"] = sorted(fired)
    elif config.getoption("check_rules") and (idle := _rules() - fired - FIRED_IN_WORKERS):
        print(f"\n{len(idle)} rules fired in no test:", *sorted(idle), sep="\n  ")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _name(code):
    return f"{os.path.relpath(code.co_filename, tensorkiln.__path__[0])}::{code.co_qualname}"


def _rules():
    """Returns the names of the rules that the package's modules hold, alone or in a list."""
    root, names = Path(tensorkiln.__path__[0]), set()
    for path in root.rglob("*.py"):
        if "tensorkiln.rewrite" in path.read_text(encoding="utf-8"):
            parts = path.relative_to(root.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for item in vars(module).values():
                held = item if isinstance(item, list | tuple) else [item]
                names |= {_name(x.function.__code__) for x in held if isinstance(x, Rule)}
    return names
