"""litert-converter's parser, which is MLIR's own, reads what we print."""

import importlib.util

import pytest

from support.mlir_samples import reprinted_by_upstream, samples
from support.tfl_cases import CASES, ELEMENTS, Graph
from tensorkiln import pipeline
from tensorkiln.dialects import tfl
from tensorkiln.frontends import import_model
from tensorkiln.ir import verify
from tensorkiln.text import parse, print_module

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("litert_converter") is None, reason="it needs litert-converter"
)


def jax_exports():
    jax = pytest.importorskip("jax")
    jnp, lax, spec = jax.numpy, jax.lax, jax.ShapeDtypeStruct

    def static(x, i, image, kernel):
        layouts = ("NHWC", "HWIO", "NCHW")
        return (
            lax.conv_general_dilated(image, kernel, (2, 1), "SAME", None, (1, 2), layouts),
            lax.reduce_window(image, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
            lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * 2), (0, x)),
            lax.switch(i[0], [jnp.sin, lax.erf], x),
            (jnp.argmax(x, 1), x.sum(0), jnp.where(x > 0, x, 0), jnp.sort(x), lax.top_k(x, 2)),
            (x[1:3, ::2], x[::-1], x[i], x.at[i].add(1.0), jnp.concatenate([x, x], 1)),
            (lax.pad(x, 0.0, [(1, -1, 1), (0, 0, 0)]), lax.dynamic_slice(x, (i[0], 1), (2, 2))),
            jnp.einsum("bij,bkj->bki", image[0], image[0], precision="highest"),
            (jnp.fft.rfft(x), lax.complex(x, x), lax.reduce_precision(x, 5, 10)),
            (lax.optimization_barrier((x, i)), lax.rng_uniform(0.0, 1.0, (2,))),
            lax.composite(jnp.tanh, "my.tanh")(x),
        )

    def polymorphic(x):
        return x.reshape(-1) + 1, jnp.arange(x.shape[0]), x[1:]

    arguments = [((4, 4), "f4"), ((2,), "i4"), ((1, 5, 5, 2), "f4"), ((2, 2, 2, 3), "f4")]
    exports = [
        jax.export.export(jax.jit(static))(*(spec(*each) for each in arguments)),
        jax.export.export(jax.jit(polymorphic))(spec(jax.export.symbolic_shape("b, 4"), "f4")),
    ]
    return [each.mlir_module() for each in exports]


def test_stablehlo_means_the_same_after_we_reprint_it():
    texts = [samples()["stablehlo"], *jax_exports()]
    reprinted = reprinted_by_upstream([*texts, *(print_module(parse(text)) for text in texts)])
    assert reprinted[: len(texts)] == reprinted[len(texts) :]


def built_models(folder):
    """A SavedModel, and float and int8 files that TFLiteConverter makes of it."""
    import numpy as np
    import tensorflow as tf

    random = np.random.default_rng(0)
    kernel, weights = (random.standard_normal(n, np.float32) for n in [(3, 3, 2, 4), (8, 30)])

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 2], name="image")])
    def serve(image):
        x = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
        x = tf.nn.max_pool2d(tf.nn.relu6(tf.nn.conv2d(x, kernel, 1, "VALID")), 3, 3, "VALID")
        x = tf.concat([tf.reduce_mean(x, [1, 2]), x[:, 0, 1]], 1) @ weights
        return {"scores": tf.nn.softmax(x), "best": tf.argmax(x, 1), "both": tf.stack([x, x])}

    tf.saved_model.save(tf.Module(), str(folder / "saved"), signatures=serve)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    (folder / "float.tflite").write_bytes(converter.convert())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[random.random((1, 6, 6, 2), np.float32)]]
    (folder / "int8.tflite").write_bytes(converter.convert())
    return sorted(folder.iterdir())


def outline(module):
    return [(op.name, len(op.regions)) for op in module.walk()]


def uses_of_builtins():
    """Of all but those that docs/mlir.md lists as refused."""
    for cls in CASES.keys() - {tfl.L2Pool2D, tfl.RNN, tfl.PRelu, tfl.Conv3DTranspose}:
        element = next(each for each in ELEMENTS.values() if cls.kernel.accepts(each))
        for build in CASES[cls]:
            graph = Graph(element)
            yield graph.finish(build(graph)).module


def test_converted_and_imported_models_are_accepted(tmp_path):
    modules = [parse(samples()["tfl"]), *uses_of_builtins()]
    for path in built_models(tmp_path):
        modules.append(module := import_model(path))
        pipeline.compile_for(module)
    texts = [print_module(module, locations=True) for module in modules]
    for module, theirs in zip(modules, reprinted_by_upstream(texts), strict=True):
        verify(back := parse(theirs))
        assert outline(back) == outline(module)
