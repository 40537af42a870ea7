"""Names inputs after `forward`'s arguments, and outputs after the fields of its result."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any


def input_names(module: Any) -> list[str]:
    """Returns a name for each leaf of the arguments: `x`, or `x_0` and `x_mask` in a container."""
    signature = module["module_call_graph"][0]["signature"]
    positional, keyword = json.loads(signature["in_spec"])[1]["children_spec"]
    count = len(positional["children_spec"])
    names = (signature.get("forward_arg_names") or [f"input_{n}" for n in range(count)])[:count]
    arguments = zip(names, positional["children_spec"], strict=True)
    paths = [path for name, tree in arguments for path in _paths(module, tree, [name])]
    return ["_".join(map(str, path)) for path in (*paths, *_paths(module, keyword, []))]


def output_names(module: Any) -> list[str | None]:
    """Returns a name for each leaf of the result, or None where only positions lead to it."""
    tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
    names: list[str | None] = []
    for path in _paths(module, tree, []):
        first = next((n for n, key in enumerate(path) if isinstance(key, str)), None)
        names.append(None if first is None else "_".join(map(str, path[first:])))
    return names


def _paths(module: Any, tree: Any, path: list[str | int]) -> Iterator[list[str | int]]:
    if tree["type"] is None:
        yield path
    for key, child in zip(_keys(module, tree), tree["children_spec"]):
        yield from _paths(module, child, [*path, key])


def _keys(module: Any, tree: Any) -> list[Any]:
    """Returns the names of a container's children, or else their positions."""
    context, count = tree["context"], len(tree["children_spec"])
    if tree["type"] == "collections.namedtuple":
        context = module.get("treespec_namedtuple_fields", {}).get(context, {}).get("field_names")
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    match context:
        case {"dict_context": keys} | [list(keys), list()] | list(keys) if len(keys) == count:
            return list(map(str, keys))
    return list(range(count))
