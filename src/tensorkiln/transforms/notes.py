"""What a pass has to tell the user, kept on the module until the summary shows it."""

from __future__ import annotations

from tensorkiln.ir import Module

_NOTES = "tensorkiln.notes"


def add_note(module: Module, note: str) -> None:
    module.attributes[_NOTES] = tuple(dict.fromkeys([*notes_of(module), note]))


def notes_of(module: Module) -> list[str]:
    notes = module.attributes.get(_NOTES)  # MLIR text may put anything here.
    return [*map(str, notes)] if isinstance(notes, tuple) else []
