"""The table of translations, against PyTorch's schemas and the manual."""

import inspect
import runpy

import torch

from support.commands import ROOT
from tensorkiln.frontends.torch.ops.registry import TRANSLATIONS, find


def overloads():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            overload = overload or "default"
            yield f"aten.{packet}", overload, getattr(getattr(torch.ops.aten, packet), overload)


def test_every_name_is_an_op():
    for name in TRANSLATIONS:
        if name.startswith("aten."):
            _, packet, *overload = name.split(".")
            assert set(overload) <= set(getattr(torch.ops.aten, packet).overloads())


def test_defaults_are_the_schemas():
    """The file leaves out an argument at its default, so a wrong one would go unnoticed."""

    def plain(value):
        value = 0 if value == "valid" else value
        items = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
        return items[:1] if len(set(items)) == 1 else items

    faults = []
    for name, overload, op in overloads():
        translation = find(name, overload)[0]
        if translation is None or translation.takes_graphs or "out" in overload:
            continue
        ours = inspect.signature(translation.function).parameters
        for argument in op._schema.arguments[1:]:
            parameter = ours.get(argument.name)
            if parameter and argument.has_default_value() and "Placement" not in str(parameter):
                theirs = argument.default_value
                is_long = argument.name == "dtype" and theirs == 4  # The recorded type gives it.
                if plain(parameter.default) != plain(theirs) and not is_long:
                    faults.append(f"{name}.{overload}: {parameter} is {theirs}")
    assert not faults, "\n".join(faults)


def test_core_aten_is_covered():
    missing = {
        name.removeprefix("aten.")
        for name, overload, op in overloads()
        if torch.Tag.core in op.tags and not find(name, overload)[0] and "backward" not in name
    }
    assert missing == {"resize_", "sym_is_contiguous", "sym_storage_offset", "sym_stride"}


def test_the_manual_lists_every_op():
    tool = runpy.run_path(str(ROOT / "tools/torch_ops_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), (
        "run tools/torch_ops_table.py"
    )
