"""StableHLO's structured attributes, which give each axis of an operand its role."""

from __future__ import annotations

from typing import Any, ClassVar, dataclass_transform

Axes = tuple[int, ...]


@dataclass_transform(kw_only_default=True)
class DimensionNumbers:
    """Annotations declare the fields, under StableHLO's names. `str` gives its text."""

    mnemonic: ClassVar[str]

    def __init_subclass__(cls, mnemonic: str) -> None:
        cls.mnemonic = mnemonic

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            if name not in self.__annotations__:
                raise TypeError(f"#stablehlo.{self.mnemonic} has no field '{name}'")
            is_axis = isinstance(getattr(self, name), int)
            setattr(self, name, int(value) if is_axis else tuple(map(int, value)))

    def _fields(self) -> dict[str, int | Axes]:
        return {name: getattr(self, name) for name in self.__annotations__}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def _body(self) -> str:
        stated = ((name, value) for name, value in self._fields().items() if value)
        return ", ".join(f"{name} = {x if isinstance(x, int) else list(x)}" for name, x in stated)

    def __repr__(self) -> str:
        return f"#stablehlo.{self.mnemonic}<{self._body()}>"


class DotDimensions(DimensionNumbers, mnemonic="dot"):
    lhs_batching_dimensions: Axes = ()
    rhs_batching_dimensions: Axes = ()
    lhs_contracting_dimensions: Axes = ()
    rhs_contracting_dimensions: Axes = ()


class GatherDimensions(DimensionNumbers, mnemonic="gather"):
    offset_dims: Axes = ()
    collapsed_slice_dims: Axes = ()
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    start_index_map: Axes = ()
    index_vector_dim: int = 0


class ScatterDimensions(DimensionNumbers, mnemonic="scatter"):
    update_window_dims: Axes = ()
    inserted_window_dims: Axes = ()
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    scatter_dims_to_operand_dims: Axes = ()
    index_vector_dim: int = 0


class ConvDimensions(DimensionNumbers, mnemonic="conv"):
    """A convolution's axes, written as three layouts: `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""

    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: Axes = ()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: Axes = ()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: Axes = ()

    @classmethod
    def of_layouts(cls, *layouts: list[str]) -> ConvDimensions:
        """Builds it from the labels of the input's, the kernel's and the output's axes."""
        values: list[Any] = []
        for labels, letters in zip(layouts, _LETTERS, strict=True):
            values += [labels.index(letter) for letter in letters]
            values.append([labels.index(str(axis)) for axis in range(len(labels) - 2)])
        return cls(**dict(zip(cls.__annotations__, values)))

    @classmethod
    def channels_last(cls, spatial_rank: int) -> ConvDimensions:
        """Returns TensorFlow's layouts: `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""
        spatial = [str(axis) for axis in range(spatial_rank)]
        return cls.of_layouts(["b", *spatial, "f"], [*spatial, "i", "o"], ["b", *spatial, "f"])

    def _body(self) -> str:
        values: list[Any] = list(self._fields().values())
        layouts = []
        for letters, at in zip(_LETTERS, (0, 3, 6)):
            axes = [values[at], values[at + 1], *values[at + 2]]
            if sorted(axes) != list(range(len(axes))):
                return "raw " + super()._body()
            labels = dict(zip(axes, [*letters, *map(str, range(len(axes)))]))
            layouts.append(f"[{', '.join(labels[axis] for axis in sorted(axes))}]")
        return "{}x{}->{}".format(*layouts)


_LETTERS = ("bf", "io", "bf")  # Batch and feature; the kernel's input and output features.
