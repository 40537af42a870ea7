"""Usage: quantization_rivals.py TOOL MODEL CALIBRATION.npy OUT [INPUT:SHAPE OUTPUT]

TOOL is TFLiteConverter, or litert-quantizer-int8 or -int4, whose MODEL is a float .tflite.
Each runs in an environment that has only that tool.
"""

import sys
from pathlib import Path

import numpy as np


def tflite_converter(model: str, samples: np.ndarray | None, cut: list[str]) -> bytes:
    import tensorflow as tf

    if cut:
        name, _, shape = cut[0].rpartition(":")
        shapes = {name: [*map(int, shape.split(","))]}
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            model, [name], cut[1:], shapes
        )
    elif model.endswith(".h5"):
        import tf_keras

        converter = tf.lite.TFLiteConverter.from_keras_model(tf_keras.models.load_model(model))
    elif model.endswith(".keras"):
        import keras

        network = keras.saving.load_model(model)
        x = keras.Input(network.input_shape[1:], batch_size=1)  # No device takes an open batch.
        converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, network(x)))
    else:
        converter = tf.lite.TFLiteConverter.from_saved_model(model)
    if samples is None:
        return converter.convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.array(x[None])] for x in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def litert_quantizer(model: str, samples: np.ndarray, weight_bits: int) -> bytes:
    from ai_edge_litert.interpreter import Interpreter
    from litert_quantizer import qtyping, quantizer

    ((key, signature),) = Interpreter(model).get_signature_list().items()
    job = quantizer.Quantizer(model)
    job.add_static_config(".*", qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
    for op in ("CONV_2D", "FULLY_CONNECTED") if weight_bits == 4 else ():
        job.add_static_config(".*", qtyping.TFLOperationName[op], 8, 4)
    ranges = job.calibrate({key: [{signature["inputs"][0]: np.array(x[None])} for x in samples]})
    return bytes(job.quantize(ranges).quantized_model)


if __name__ == "__main__":
    tool, model, calibration, out, *cut = sys.argv[1:]
    samples = np.load(calibration, mmap_mode="r")
    if tool == "TFLiteConverter":
        Path(out).write_bytes(tflite_converter(model, samples, cut))
    else:
        Path(out).write_bytes(litert_quantizer(model, samples, int(tool[-1])))
