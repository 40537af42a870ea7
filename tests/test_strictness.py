"""The checks in support/strictness.py can fail."""

import os
import subprocess
import sys
from pathlib import Path

SUITE = """
import pytest
from tensorkiln.dialects import tf
from tensorkiln.ir import const
from tensorkiln.transforms.legalize_tf import RULES

def test_lazy():
    pytest.importorskip("no_such_package")

def test_npu():
    pytest.skip("needs hardware: an NPU")

def test_one_rule():
    op = tf.Tanh(const(1.0))
    fired = next(rule for rule in RULES if isinstance(op, rule.root) and rule(op))
    open("fired", "w").write(fired.function.__code__.co_name)
"""


def run_suite(folder, *options):
    (folder / "test_suite.py").write_text(SUITE)
    (folder / "test_absent.py").write_text("import pytest\npytest.importorskip('no_such_package')")
    paths = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"CI": "true", "PYTHONPATH": os.pathsep.join(paths)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.strictness", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_ci_skips_only_for_want_of_hardware(tmp_path):
    done = run_suite(tmp_path, "--continue-on-collection-errors")
    assert "1 failed, 1 passed, 1 skipped, 1 error" in done.stdout
    assert "CI may not skip this test: could not import" in done.stdout


def test_rules_that_fire_in_no_worker_fail_the_run(tmp_path):
    only = "test_suite.py::test_one_rule"
    done = run_suite(tmp_path, only, "--check-rules", "-p", "xdist.plugin", "-n", "1")
    assert done.returncode == 1
    assert "1 passed" in done.stdout
    assert "::raise_activation\n" in done.stdout
    assert f"::{(tmp_path / 'fired').read_text()}\n" not in done.stdout
