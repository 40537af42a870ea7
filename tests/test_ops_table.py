import runpy
from pathlib import Path


def test_the_table_of_ops_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "ops_table.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "docs/ops.md is stale; run `python tools/ops_table.py`"
