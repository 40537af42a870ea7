"""Two checks on the suite itself: CI skips nothing, and every rewrite rule fires in some test."""

import os
import re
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
    config, fired = session.config, {_name(x.co_filename, x.co_name) for x in FIRED}
    if hasattr(config, "workeroutput"):
        config.workeroutput["fired"] = sorted(fired)
    elif config.getoption("check_rules") and (idle := _rules() - fired - FIRED_IN_WORKERS):
        print(f"\n{len(idle)} rules fired in no test:", *sorted(idle), sep="\n  ")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _name(file, function):
    return f"{os.path.relpath(file, tensorkiln.__path__[0])}::{function}"


def _rules():
    """Returns the rules that the source declares, but for those that only explain a refusal."""
    names = set()
    for path in Path(tensorkiln.__path__[0]).rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        declared = re.findall(r"@rule(?:_for\(.*\))?\n\s*def (\w+)\((?!.*-> None:)", text)
        wrapped = re.findall(r"\brule\((?:\w+\.)?(\w+)\)", text)
        declared += [function for function in wrapped if f"def {function}(" in text]
        names |= {_name(path, function) for function in declared}
    return names
