"""Takes folders out of paths. A page gets passed on, and they tell whose machine it came from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

# The folders of an absolute file:line:column, which JAX gives as the name of some ops.
_LOCATION_FOLDERS = re.compile(
    r"""(?<![^\s;'"(]) ([A-Za-z]:)? ([/\\][^/\\;'"\n]{1,255}+){0,32} [/\\]
        (?=[^/\\;'"\n]{1,255}:\d+:\d+)""",
    re.VERBOSE,
)


def paths_named(report: dict[str, Any]) -> list[str]:
    """Lists the paths of the report's models and recipe, the longest first."""
    paths = [report.get(key) for key in ("source", "output", "a", "b")]
    paths.append((report.get("quantization") or {}).get("recipe_file"))
    return sorted(filter(None, paths), key=len, reverse=True)


def without_folders(content: Any, paths: Sequence[str] = ()) -> Any:
    """Returns JSON `content` with `paths` and source locations cut to their file names."""
    if isinstance(content, dict):
        return {key: without_folders(value, paths) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_folders(item, paths) for item in content]
    if not isinstance(content, str):
        return content
    for path in paths:
        content = content.replace(path, PurePath(path).name or path)
    return _LOCATION_FOLDERS.sub("", content)
