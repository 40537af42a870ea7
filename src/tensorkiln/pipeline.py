"""Every stage of a conversion, in order, for any back end.

`convert` lists the stages, and `passes` those that rewrite the float graph. Each stage imports
what it runs, so that a conversion loads nothing else.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkiln import dialects
from tensorkiln.backends import backend_for
from tensorkiln.backends.backend import Backend, Options, Output
from tensorkiln.dialects.func import default_signature, distinct_signatures
from tensorkiln.errors import ModelError, VerificationError, reports_bugs
from tensorkiln.formats.samples import Data
from tensorkiln.ir import Module
from tensorkiln.quantize.options import asks_for_scores, normalization
from tensorkiln.rewrite import ModulePass, Rule, apply_rules, flag_of
from tensorkiln.runtime.values import Arrays, Engine
from tensorkiln.transforms.lowering import lower

if TYPE_CHECKING:
    from tensorkiln.verify.reference import Reference
    from tensorkiln.verify.verdict import Verdict

SAMPLES_VERIFIED = 2
SAMPLES_KEPT = 8  # On which a report's page shows ranges and errors.


class Result(NamedTuple):
    output: Output
    float_module: Module
    samples: Sequence[Arrays]
    verdict: Verdict | None
    quantization: dict[str, Any] | None
    evaluation: dict[str, Any] | None


def convert(
    source: Module,
    backend: Backend,
    calibration: Data | None = None,
    engine: Callable[[], Engine] | None = None,
    is_finished: bool = False,
) -> Result:
    """Runs every stage. `engine` runs the source as the user gave it, if evaluating it does not.

    In a source that `is_finished`, quantize ops stay as they are.
    """
    options, asked = backend.options, backend.options.quantizing

    # Interface. The source itself is changed, so that it takes the same samples as the result.
    if options.channels_last or options.pixels:
        source, engine = adapt_images(source, options, engine)
    backend.adapt_interface(source)
    feed = backend.feed(source, calibration)
    samples = feed.peek(default_signature(source), SAMPLES_KEPT) if feed else []

    # Simplify, raise, lower, legalize, optimize, and fit to a device.
    module = source.clone() if options.verify or asks_for_scores(asked) else source
    rewrites = [*passes(module, backend), *backend.fit_to_device()]
    run(module, rewrites)
    output = backend.export(module) if backend.exports_float else None

    # Verify: all rewrites so far must have kept the source's answers.
    def answers() -> Reference:
        own = samples[:SAMPLES_VERIFIED]
        for other in distinct_signatures(source) if feed and engine else ():
            if feed and other.function is not default_signature(source).function:
                own += feed.peek_where_it_fits(other, SAMPLES_VERIFIED)
        return backend.reference(source, own, engine)

    reference = answers() if options.verify else None
    verdict = backend.verify(reference, rewrites, module, output) if reference else None

    # Quantize, and judge what that lost against the float module.
    quantization = evaluation = None
    if backend.is_quantizing or (not is_finished and backend.has_trained_ranges(module)):
        driver = backend.driver(module, feed)
        output = backend.export(driver.quantize())
        driver.judge(backend.load(module), backend.load(output.module, output), reference)
        quantization, evaluation = driver.facts, driver.facts.pop("evaluation", None)
    elif asks_for_scores(asked):
        from tensorkiln.quantize.evaluation import score_float

        evaluation = score_float(source, engine, backend.load(module), asked, feed, answers)

    # Write.
    assert output is not None
    output = backend.finish(output, module)
    return Result(output, module, samples, verdict, quantization, evaluation)


def adapt_images(
    source: Module, options: Options, engine: Callable[[], Engine] | None
) -> tuple[Module, Callable[[], Engine]]:
    """Returns a copy with the asked layout and pixels, and an engine that maps them to `source`."""
    from tensorkiln.transforms.interface import images
    from tensorkiln.verify.mapping import with_images_mapped

    inlined, present = source.clone(), source.dialects()
    run(inlined, stablehlo_to_tf() if present & {"stablehlo", "chlo"} else simplify())
    adapted = images.adapt_images(
        source, inlined, options.channels_last, options.pixels, normalization(options.quantizing)
    )
    return adapted, with_images_mapped(source, engine, adapted)


def passes(source: Module, backend: Backend) -> list[ModulePass]:
    """Returns the passes that take any source to the back end's own ops, in float."""
    dialect, present = backend.dialect(source), source.dialects()
    lower_nn = partial(lower, supports=backend.supports)
    users = user_passes(backend.options.user_rules)
    if dialect == "stablehlo":
        shared = [*simplify_stablehlo(), *users]
    elif dialect == "tf":
        shared = [lower_nn, *simplify(keep_lists=True), *users, *expand_composites(source)]
    else:
        shared = []
        if present & {"stablehlo", "chlo", "nn", "tf", "tf_saved_model"}:
            from tensorkiln.transforms.raising import raise_to_nn

            shared += stablehlo_to_tf() if present & {"stablehlo", "chlo"} else simplify()
            shared += [*users, *normalize(backend.keeps_float64)]
            shared += [partial(raise_to_nn, supports=backend.supports), lower_nn]
            shared += legalize_to_tfl()
        shared += backend.custom_ops(source)
        shared += [*optimize_tfl(backend.options.runtime_version or ""), *users]
    return [*backend.prepare(source), *shared, *backend.legalize(source)]


def simplify(*, keep_lists: bool = False) -> list[ModulePass]:
    """Returns the passes that leave one self-contained function for each signature."""
    from tensorkiln.transforms.control_flow import simplify_control_flow
    from tensorkiln.transforms.control_flow.regions import control_flow_to_regions
    from tensorkiln.transforms.inline import inline
    from tensorkiln.transforms.resource_ops import decompose_resource_ops
    from tensorkiln.transforms.tensor_list import lower_tensor_lists
    from tensorkiln.transforms.variables import freeze_variables

    return [
        control_flow_to_regions,
        inline,
        simplify_control_flow,
        decompose_resource_ops,
        freeze_variables,
        simplify_control_flow,
        *([] if keep_lists else [lower_tensor_lists]),
    ]


def simplify_stablehlo() -> list[ModulePass]:
    """Returns the passes that leave plain StableHLO, without assertions or composites."""
    from tensorkiln.frontends.stablehlo.legalize import prepare

    return [prepare.drop_shape_assertions, prepare.lower_composites, prepare.prepare_hlo]


def stablehlo_to_tf() -> list[ModulePass]:
    """Returns the passes to tf ops. A graph from jax2tf holds both dialects, so both simplify."""
    from tensorkiln.frontends.stablehlo.legalize import legalize_stablehlo

    return [*simplify_stablehlo(), *simplify(), legalize_stablehlo]


def normalize(keep_float64: bool) -> list[ModulePass]:
    """Returns the passes that leave only the element types and resources that builtins have."""
    from tensorkiln.transforms.hash_tables import legalize_hash_tables
    from tensorkiln.transforms.legalize_tf.double import narrow_double
    from tensorkiln.transforms.prepare_tf.half import widen_half
    from tensorkiln.transforms.prepare_tf.truncation import expand_truncating_casts

    narrowing: list[ModulePass] = [] if keep_float64 else [narrow_double]
    return [legalize_hash_tables, expand_truncating_casts, widen_half, *narrowing]


def expand_composites(source: Module | None = None) -> list[ModulePass]:
    """Returns the passes that decompose composites, or none if `source` is seen to have none."""
    from tensorkiln.dialects.composites import defined_for
    from tensorkiln.transforms.composites.decompose import decompose
    from tensorkiln.transforms.composites.raise_to_tf import raise_to_tf

    is_needed = source is None or any(map(defined_for, source.walk()))
    return [decompose, raise_to_tf] if is_needed else []


def legalize_to_tfl() -> list[ModulePass]:
    from tensorkiln.transforms.legalize_tf import legalize_tf
    from tensorkiln.transforms.legalize_tf.state import insert_call_once
    from tensorkiln.transforms.prepare_tf import prepare_tf

    return [*expand_composites(), prepare_tf, legalize_tf, insert_call_once]


def optimize_tfl(runtime_version: str = "") -> list[ModulePass]:
    from tensorkiln.transforms import optimize
    from tensorkiln.transforms.aliasing import separate_aliases
    from tensorkiln.transforms.cleanup import eliminate_common_subexpressions

    return [
        optimize.optimize_broadcasts,
        optimize.canonicalize,
        partial(optimize.simplify_indexing, runtime_version=runtime_version),
        optimize.optimize_batch_matmuls,
        optimize.push_transposes,
        partial(optimize.optimize, runtime_version=runtime_version),
        eliminate_common_subexpressions,
        separate_aliases,
    ]


def user_passes(rules: Sequence[Rule]) -> list[ModulePass]:
    def apply_user_rules(module: Module) -> None:
        apply_rules(module, rules)

    return [apply_user_rules] if rules else []


def run(module: Module, passes: Iterable[ModulePass]) -> None:
    for each in passes:
        try:
            reports_bugs(each, f"the pass {flag_of(each)}")(module)
        except VerificationError as error:
            raise VerificationError(f"in the pass {flag_of(each)}, {error}") from error


def compile_for(module: Module, to: str = "tflite", **options: Any) -> None:
    """Rewrites `module` in place to a format's float ops. It is not verified or exported."""
    run(module, passes(module, backend_for(Options(to, **options))))


def compile_for_runtime(source: Module) -> Module:
    """Returns a copy in builtins as far as that goes, since only they have native kernels."""
    source = source.clone()
    if any(op.name == "tf.BatchFunction" for op in source.walk()):
        from tensorkiln.runtime.passes import batch_functions, sinking

        batch_functions.deduplicate_batch_functions(source)
        sinking.sink_invariant_ops(source)
        batch_functions.expose_batch_functions(source)
    try:
        run(module := source.clone(), passes(module, Backend(Options())))
    except ModelError:
        return source
    return module


def load_all_passes() -> None:
    """Imports every module that registers a pass, for `opt`."""
    import pkgutil

    dialects.load_all()
    for package in ("transforms", "frontends.stablehlo", "backends", "runtime.passes", "upstream"):
        root = importlib.import_module(f"tensorkiln.{package}")
        for found in pkgutil.walk_packages(root.__path__, f"{root.__name__}."):
            importlib.import_module(found.name)
    importlib.import_module("tensorkiln.runtime.lowering")
