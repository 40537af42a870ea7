"""A report as one self-contained HTML page.

All that comes from the model travels as JSON, and page.js puts it into text nodes alone. The
page's content security policy lets only that script run, and nothing load.
"""

from __future__ import annotations

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from tensorkiln.report.folders import without_folders

HERE = Path(__file__).parent


def render(summary: str, report: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    script, style = ((HERE / name).read_text("utf-8") for name in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    facts = {name: x for name, x in report.items() if name != "layers"}
    if facts.get("placement"):  # Each row carries its own.
        facts["placement"] = {**facts["placement"], "ops": None}
    rows = without_folders(rows)
    data = json.dumps({"summary": summary, "report": facts, "rows": rows}, allow_nan=False)
    data = data.replace("<", r"\u003c")  # So that no name can close the element.
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>tensorkiln report</title>
<style>{style}</style>
<main><noscript>This page draws itself with JavaScript.</noscript></main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""
