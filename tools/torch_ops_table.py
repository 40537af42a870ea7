"""Rewrites the op table at the end of docs/pytorch.md from the frontend's registry."""

from collections import defaultdict
from pathlib import Path

from tensorkiln.dialects.nn import ACTIVATIONS
from tensorkiln.frontends.torch.ops.registry import TRANSLATIONS

PAGE = Path(__file__).parents[1] / "docs/pytorch.md"
HEADER = "| Family | Ops |\n|---|---|\n"


def page() -> str:
    families = defaultdict(set)
    for name, translation in TRANSLATIONS.items():
        family = translation.function.__module__.rpartition(".")[2].replace("_", " ")
        families[family].add(".".join(name.split(".")[:2]).removeprefix("aten."))
    listed = {name.replace("_", "") for name in families["activations"]}
    families["activations"] |= ACTIVATIONS.keys() - listed
    rows = (
        f"| {family.capitalize()} | {', '.join(f'`{name}`' for name in sorted(names))} |\n"
        for family, names in sorted(families.items())
    )
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
