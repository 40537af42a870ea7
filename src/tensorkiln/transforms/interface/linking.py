"""Links several models into one module. They share no function, variable or table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.func import EXPORTED_NAMES, INITIALIZER_TYPE, functions, signatures
from tensorkiln.dialects.tfl import conventions
from tensorkiln.errors import ModelError
from tensorkiln.ir import Module, Symbol

FIRST_TABLE_ID = 1 << 21  # Past those that `legalize_hash_tables` gives out.
_NAMES = "sym_name", "shared_name"  # One namespace, since a global becomes a variable of its name.


def link(parts: Sequence[tuple[Module, Mapping[str, str]]]) -> Module:
    """Returns copies of all modules in one. Each comes with new keys for the signatures to keep.

    What .tflite files say beyond their graphs is left to the caller.
    """
    linked, table_ids = Module.of(), count(FIRST_TABLE_ID)
    taken = {tf.INITIALIZER}  # `lower_globals` may yet make a function of that name.
    initializers: list[Symbol] = []
    for source, keys in parts:
        module = source.clone()
        _export(module, keys)
        _rename(module, taken)
        tables: dict[int, int] = {}
        for op in module.walk():
            op.attributes.pop(conventions.SUBGRAPH, None)
            if isinstance(op, tfl.Hashtable):
                op.table_id = tables.setdefault(op.table_id, next(table_ids))
        for op in module.body.block:
            module.body.block.unlink(op)
            if isinstance(op, tf.SessionInitializer):
                initializers += op.initializers
            else:
                linked.body.block.append(op)
        own = {name: x for name, x in module.attributes.items() if not name.startswith("tfl.")}
        linked.attributes |= own
    if initializers:
        linked.body.block.append(tf.SessionInitializer(tuple(initializers)))
    return linked


def _export(module: Module, keys: Mapping[str, str]) -> None:
    present = signatures(module)
    if conventions.EXTERNAL_BUFFERS in module.attributes:
        raise ModelError("a .tflite file whose weights lie elsewhere cannot join other models")
    for function in functions(module):
        if not function.is_public or INITIALIZER_TYPE in function.attributes:
            continue
        own = [each.key for each in present if each.function is function]
        if not own and conventions.SUBGRAPH in function.attributes:
            raise ModelError(
                f"no op names the subgraph '{function.sym_name}', so a custom op may know it by "
                "its number, and its file cannot join other models"
            )
        function.attributes[EXPORTED_NAMES] = tuple(keys[key] for key in own if key in keys)
        if not function.attributes[EXPORTED_NAMES]:
            function.sym_visibility = "private"


def _rename(module: Module, taken: set[str]) -> None:
    """Numbers the names that are `taken`, and adds the module's own to those."""
    ops = list(module.walk())
    own = {op.attributes[key] for op in ops for key in _NAMES if key in op.attributes}
    clashes, renamed = own & taken, {}
    taken |= own
    for name in sorted(clashes):
        renamed[name] = next(new for n in count(1) if (new := f"{name}_{n}") not in taken)
        taken.add(renamed[name])

    def rewritten(attribute: Any) -> Any:
        if isinstance(attribute, Symbol):
            return Symbol(renamed.get(attribute, attribute))
        if type(attribute) is tuple:
            return tuple(map(rewritten, attribute))
        if type(attribute) is dict:
            return {key: rewritten(item) for key, item in attribute.items()}
        return attribute

    for op in ops if renamed else ():
        for key, item in op.attributes.items():
            op.attributes[key] = renamed.get(item, item) if key in _NAMES else rewritten(item)
        if INITIALIZER_TYPE in op.attributes:
            op.attributes[EXPORTED_NAMES] = (op.attributes["sym_name"],)
