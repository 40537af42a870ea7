"""A layer as its file describes it, and the table of translators that give layers a meaning."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.errors import ModelError
from tensorkiln.frontends.keras.program import Program
from tensorkiln.frontends.keras.serialization import element_named, flatten, map_leaves, widened
from tensorkiln.ir import (
    MALFORMED,
    MAX_NESTING,
    Array,
    Declined,
    Scalar,
    Shape,
    Value,
    format_shape,
    shapes_agree,
)

if TYPE_CHECKING:
    from tensorkiln.frontends.keras.topology import Topology

EXPORT_INSTEAD = "Export a SavedModel with model.export('folder') and convert that"

# Options that have no bearing on inference.
_OF_TRAINING = ("initializer", "regularizer", "constraint", "dropout", "seed", "rng_type")
_OF_BUILDING = {"name", "trainable", "dtype", "batch_input_shape", "dynamic", "autocast"}
_ALIASES = {
    "Custom>CustomScaleLayer": "CustomScaleLayer",
    "GroupQueryAttention": "GroupedQueryAttention",
    "Model": "Functional",
}
# These give back the very tensor that already has the type, and so its mask.
_CASTS = ("Cast", "ConvertToTensor", "cast", "convert_to_tensor")
_REQUIRED: Any = object()

Slot = tuple["Layer", str]  # A weight: its layer and its name.
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Translator(NamedTuple):
    call: Callable[..., Any]  # Takes the layer, then the arguments of Keras's `call`.
    build: Callable[[Layer], None] | None  # Declares weights and inner layers.
    keeps_mask: bool
    # Keras 3 records such a layer's default of training=True, though `predict` overrides it.
    preprocesses: bool = False


LAYERS: dict[str, Translator] = {}  # By class name.
OPERATIONS: dict[str, Callable[..., Any]] = {}  # The functions of keras.ops, by class name.

# For an operation that changed: the version of Keras that did so, and the function until then.
EARLIER_OPERATIONS: dict[str, tuple[tuple[int, int], Callable[..., Any]]] = {}


def translates(
    *kinds: str,
    build: Callable[[Layer], None] | None = None,
    keeps_mask: bool = False,
    preprocesses: bool = False,
) -> Callable[[_Function], _Function]:
    """Registers a translator. One with a `mask` parameter is passed its input's mask."""

    def register(call: _Function) -> _Function:
        LAYERS.update(dict.fromkeys(kinds, Translator(call, build, keeps_mask, preprocesses)))
        return call

    return register


class LayerError(ModelError):
    """An error that already names the layer at fault, so enclosing layers pass it on."""


class Layer:
    """A Keras layer. `layer["units"]` reads an option; one that is never read is an error."""

    def __init__(self, entry: Mapping[str, Any], program: Program, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"layers nest deeper than {MAX_NESTING}")
        program.count_call()
        self.entry, self.program, self.depth = entry, program, depth
        self.kind = str(_ALIASES.get(entry["class_name"], entry["class_name"]))
        options = entry["config"]
        # Before Keras 2.2.3, a Sequential model's configuration was just its list of layers.
        self.options: dict[str, Any] = {"layers": options} if type(options) is list else options
        self.name = str(entry.get("name") or self.options.get("name") or self.kind.lower())
        self.unread = {
            option
            for option, value in self.options.items()
            if value is not None and option not in _OF_BUILDING
            if not option.endswith(_OF_TRAINING) and not option.startswith("__")
        }
        self.slots: dict[str, bool] = {}  # Its own weights in order, and whether each is trained.
        self.weights: dict[str, Array] = {}
        self.borrowed: list[Slot] = []  # Weights of an inner layer that are stored as its own.
        self.quantizers: dict[str, Callable[[Expr], Expr]] = {}  # By weight, until they are used.
        self.parts: dict[str, Layer] = {}  # Inner layers, by the attribute that holds them.
        self.layers: list[Layer] = []  # Inner layers that are held in a list.
        self.graph: Topology | None = None  # Of a Functional model.
        self.output_shapes: list[Any] = []  # As the file records them at the layers that follow.
        self.vocabulary: bytes | None = None
        self.state: list[Value] = []  # Handles of the variables of a stateful layer.
        self.missing_function: str | None = None  # The one that it applies, if we lack it.
        self.translator = self._translator()
        self.is_custom = self.translator is None
        if self.translator and self.translator.build:
            with self.blamed():
                self.translator.build(self)
        activation = self.options["activation"] if "activation" in self.unread else None
        if self.translator and type(activation) is dict and type(activation["config"]) is dict:
            self.add_part("activation", self["activation"])

    def _translator(self) -> Translator | None:
        """Returns its translator: None for a user's class, even one named like Keras's."""
        package = (self.entry.get("module", "keras") or "").partition(".")[0]
        if package not in ("keras", "tf_keras", "tensorflow_model_optimization"):
            return None
        return Translator(_operation, None, False) if self.is_operation else LAYERS.get(self.kind)

    @property
    def keras3(self) -> bool:
        return self.program.version[0] == 3

    def since(self, major: int, minor: int) -> bool:
        """Returns whether this version of Keras, or a later one, saved it."""
        return self.program.version >= (major, minor)

    @property
    def is_operation(self) -> bool:
        """Returns whether it is of keras.ops, where Add shares a layer's name but cannot train."""
        return self.keras3 and self.kind in OPERATIONS and "trainable" not in self.options

    @property
    def rank(self) -> int:
        """Returns the number of spatial axes: 2 for Conv2DTranspose."""
        return int(next(filter(str.isdigit, self.kind)))

    @property
    def inner(self) -> list[Layer]:
        return [*self.parts.values(), *self.layers]

    def walk(self, *, used_only: bool = False) -> Iterator[Layer]:
        """Yields itself and all inner layers, of which some may be used only by losses."""
        yield self
        for layer in self.graph.used_layers if used_only and self.graph else self.inner:
            yield from layer.walk(used_only=used_only)

    # Options.

    def __getitem__(self, option: str) -> Any:
        return self.get(option, _REQUIRED)

    def get(self, option: str, default: Any = None) -> Any:
        """Returns an option, or `default` if it is null or an older version did not write it."""
        self.unread.discard(option)
        value = self.options.get(option)
        if value is None and default is _REQUIRED:
            raise ValueError(f"the option {option} is missing")
        return default if value is None else value

    def choice(self, option: str, *allowed: Any) -> Any:
        """Returns the option, which must be one of `allowed`. The first is its default."""
        value = self.get(option, allowed[0])
        if value not in allowed:
            raise Declined(f"{option}={value!r} is not supported")
        return value

    def disregard(self, *options: str) -> None:
        """Marks options as read that affect how it is trained or computed, not its result."""
        self.unread.difference_update(options)

    @property
    def element(self) -> Scalar:
        """Returns the type that it computes in."""
        policy = self.options.get("dtype") or "float32"
        if isinstance(policy, dict):
            if "name" not in policy["config"]:
                raise Declined("it was quantized by Keras; convert the float model instead")
            policy = policy["config"]["name"]
        return widened(element_named(policy.removeprefix("mixed_")))

    # Weights and inner layers.

    def declare(self, *, trained: bool = True, **present: Any) -> None:
        self.slots |= {name: trained for name, is_present in present.items() if is_present}

    def add_part(self, attribute: str, entry: Mapping[str, Any]) -> Layer:
        self.parts[attribute] = Layer(entry, self.program, self.depth + 1)
        return self.parts[attribute]

    def add_own_part(self, attribute: str, kind: str, **options: Any) -> Layer:
        """Adds an inner layer that Keras creates itself and leaves out of the configuration."""
        shared = {key: self.options[key] for key in ("trainable", "dtype") if key in self.options}
        entry = {"class_name": kind, "name": self.name, "config": shared | options}
        return self.add_part(attribute, entry)

    def add_layers(self, option: str) -> None:
        self.layers = [Layer(entry, self.program, self.depth + 1) for entry in self[option]]

    def weight(self, name: str, shape: Shape | None = None) -> Array:
        """Returns a weight in the layer's float type, checked against `shape` (None: any size)."""
        array = self.weights[name]
        if not shapes_agree(array.shape, shape):
            found, wanted = format_shape(array.shape), format_shape(shape)
            raise ValueError(f"its {name} has shape {found}, but {wanted} is needed")
        return np.asarray(array, self.element.dtype if self.element.is_float else np.float32)

    def operand(self, name: str, shape: Shape | None = None) -> Array | Expr:
        """Returns the weight, through its quantizer if a wrapper has given it one."""
        array, quantize = self.weight(name, shape), self.quantizers.pop(name, None)
        return quantize(b.tensor(array)) if quantize else array

    # Translation.

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Appends this layer's ops to the program."""
        assert self.translator is not None
        with self.blamed():
            self.program.count_call()
            if named.pop("training", None) and not (self.keras3 and self.translator.preprocesses):
                raise Declined("it is called with training=True, but only inference is converted")
            if self.is_operation or self.kind.endswith("OpLambda"):
                outputs = self._call_function(self.translator, arguments, named)
            else:
                outputs = self._call_with_mask(self.translator, list(arguments), named)
            self.check_options()
            self.emit(outputs)
        return outputs

    def _call_function(self, translator: Translator, arguments: Any, named: dict[str, Any]) -> Any:
        outputs = translator.call(self, *arguments, **named)
        if self.options.get("function", self.kind) in _CASTS:
            return outputs
        return map_leaves(self.unmasked, outputs)

    def unmasked(self, x: Any) -> Any:
        """Returns `x` without its mask: Keras makes a new tensor where we pass one through."""
        return x if self.mask_of(x) is None else b.op(tf.Identity, x)

    def _call_with_mask(
        self, translator: Translator, arguments: list[Any], named: dict[str, Any]
    ) -> Any:
        if not arguments:
            arguments = [named.pop("query" if "query" in named else next(iter(named)))]
        named = {key: value for key, value in named.items() if value is not None}
        mask = named.pop("mask", None)
        is_stated = any(leaf is not None for leaf in flatten(mask))
        mask = mask if is_stated else map_leaves(self.mask_of, arguments[0])
        code = translator.call.__code__
        if "mask" in code.co_varnames[len(arguments) + 1 : code.co_argcount]:
            # Keras 3 fills in the mask only if no other argument, such as a state, is a tensor.
            others = flatten([arguments[1:], named]) if self.keras3 and not is_stated else []
            if not any(isinstance(x, Expr | np.ndarray) for x in others):
                named["mask"] = mask
        outputs = translator.call(self, *arguments, **named)
        if translator.keeps_mask:
            self.set_mask(outputs, mask)
        elif outputs is arguments[0]:
            return self.unmasked(outputs)
        return outputs

    def check_options(self) -> None:
        if self.unread:
            listed = ", ".join(f"{key}={self.options[key]!r:.40}" for key in sorted(self.unread))
            raise Declined(f"{listed} is not supported")

    def emit(self, tensors: Any) -> None:
        """Inserts the ops behind a nest of tensors, located at this layer."""
        ops = [x.value.op for x in flatten(tensors) if isinstance(x, Expr) and x.value.op]
        self.program.block.insert(ops, None, self.name)

    def floats(self, x: Expr) -> Expr:
        return b.cast(x, self.element)

    def mask_of(self, x: Any) -> Expr | None:
        return self.program.masks.get(x.value) if isinstance(x, Expr) else None

    def set_mask(self, tensors: Any, masks: Any) -> None:
        for x, mask in zip(flatten(tensors), flatten(masks)):
            if mask is None:
                self.program.masks.pop(x.value, None)
            else:
                self.program.masks[x.value] = mask

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports any error raised inside as this layer's fault."""
        try:
            yield
        except LayerError:
            raise
        except Declined as reason:
            raise LayerError(f"{self}: {reason}. {EXPORT_INSTEAD}") from reason
        except (ModelError, *MALFORMED, AttributeError, MemoryError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            if isinstance(error, TypeError | LookupError | AttributeError):
                # A configuration has no schema to verify it by, so only Keras can tell.
                cause = f"{cause}. If Keras loads it, this is a bug in tensorkiln: please report it"
            raise LayerError(f"{self} is damaged or does not fit its input: {cause}") from error

    def __repr__(self) -> str:
        return f"layer '{self.name}' ({self.kind})"


def _operation(layer: Layer, *arguments: Any, **named: Any) -> Any:
    """Calls one of keras.ops, with the layer's options as its remaining arguments."""
    options = {key: value for key, value in layer.options.items() if key != "name"}
    if isinstance(options.get("dtype"), dict):  # Some versions write every operation's policy.
        del options["dtype"]
    layer.disregard(*layer.options)
    function = earlier_operation(layer, layer.kind) or OPERATIONS[layer.kind]
    return call_function(function, arguments, options | named)


def earlier_operation(layer: Layer, kind: str) -> Callable[..., Any] | None:
    """Returns the operation as the file's version of Keras had it, if it has changed since."""
    changed_in, function = EARLIER_OPERATIONS.get(kind, ((0, 0), None))
    return None if layer.since(*changed_in) else function


def call_function(function: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> Any:
    """Calls `function`. Any argument that it does not take must be null."""
    parameters = inspect.signature(function).parameters
    given = {key: x for key, x in named.items() if key in parameters or x is not None}
    if unknown := sorted(given.keys() - parameters.keys()):
        raise Declined(f"the argument {', '.join(unknown)} is not supported")
    return function(*arguments, **given)
