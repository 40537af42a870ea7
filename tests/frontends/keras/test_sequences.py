"""Recurrent and attention layers, and the masks that travel between layers."""

import numpy as np
import pytest

from support.keras_models import (
    KERAS,
    check_cases,
    each_version,
    engines,
    randomize,
    sample_for,
    saved,
)
from tensorkiln.dialects import tf
from tensorkiln.frontends.keras import import_keras

ALL = {"return_sequences": True, "return_state": True}
STEPS = {"return_sequences": True}

RECURRENT = [
    lambda t: t.SimpleRNN(3)(t.steps),
    lambda t: t.SimpleRNN(3, "relu", use_bias=False, go_backwards=True, **ALL)(t.open_steps),
    lambda t: t.LSTM(3, dropout=0.5, **ALL)(t.open_steps),
    lambda t: t.LSTM(3, "softsign", "hard_sigmoid", unroll=True, **STEPS)(t.steps),
    lambda t: t.LSTM(4)(t.steps, initial_state=[t.vector, t.other_vector]),
    lambda t: t.GRU(3, **ALL)(t.open_steps),
    lambda t: t.GRU(4, reset_after=False, go_backwards=True)(t.steps, initial_state=t.vector),
    lambda t: t.GRU(3, use_bias=False, unroll=True, go_backwards=True)(t.steps),
    lambda t: t.only(2).LSTM(3, time_major=True, **ALL)(t.steps),
    lambda t: t.RNN(t.GRUCell(3), **STEPS)(t.steps),
    lambda t: t.RNN([t.LSTMCell(3), t.SimpleRNNCell(2), t.GRUCell(4)], **STEPS)(t.open_steps),
    lambda t: t.RNN(t.StackedRNNCells([t.GRUCell(3), t.GRUCell(2)]), **ALL)(t.steps),
    lambda t: t.LSTMCell(4)(t.vector, [t.vector, t.other_vector]),
    lambda t: t.ConvLSTM1D(2, 2, 2, **ALL)(t.image),
    lambda t: t.ConvLSTM2D(2, 2, padding="same", dilation_rate=2, **STEPS)(t.volume),
    lambda t: t.only(3).ConvLSTM2D(2, 2, data_format="channels_first", **ALL)(t.volume),
    lambda t: t.ConvLSTM3D(2, 2, go_backwards=True)(t.video),
]


def backward(t):
    return t.SimpleRNN(2, go_backwards=True, **STEPS)


WRAPPERS = [
    lambda t: t.Bidirectional(t.LSTM(3, **ALL))(t.open_steps),
    lambda t: [
        t.Bidirectional(t.SimpleRNN(2), way)(t.steps) for way in ("sum", "mul", "ave", None)
    ],
    lambda t: t.Bidirectional(t.GRU(3, **STEPS), backward_layer=backward(t))(t.steps),
    lambda t: t.Bidirectional(t.GRU(4))(t.steps, initial_state=[t.vector, t.other_vector]),
    lambda t: t.TimeDistributed(t.Dense(3, "relu"))(t.open_steps),
    lambda t: t.TimeDistributed(t.Conv2D(3, 2))(t.volume),
    lambda t: t.TimeDistributed(t.GRU(3))(t.image),
    lambda t: t.TimeDistributed(t.keras.Sequential([t.BatchNormalization(), t.Dense(2)]))(t.steps),
]


def attend(t, query, value, *key, call=None, **options):
    return t.MultiHeadAttention(2, 3, **options)(query, value, *key, **(call or {}))


SCORES = {"return_attention_scores": True}
CAUSAL = {"use_causal_mask": True}

ATTENTION = [
    lambda t: t.Attention()([t.few_steps, t.steps]),
    lambda t: t.Attention(use_scale=True)([t.few_steps, t.steps, t.other_steps], **SCORES),
    lambda t: t.Attention(True, "concat")([t.open_steps, t.open_steps], **CAUSAL),
    lambda t: t.AdditiveAttention()([t.few_steps, t.steps]),
    lambda t: t.AdditiveAttention(use_scale=False)([t.steps, t.steps], **CAUSAL),
    lambda t: attend(t, t.open_steps, t.open_steps, call=CAUSAL),
    lambda t: attend(t, t.few_steps, t.steps, t.other_steps, value_dim=5, call=SCORES),
    lambda t: attend(t, t.steps, t.steps, use_bias=False, call={"attention_mask": t.allowed}),
    lambda t: attend(t, t.steps, t.few_steps, output_shape=(2, 3)),
    lambda t: attend(t, t.image, t.image, call=SCORES),
    lambda t: attend(t, t.image, t.image, attention_axes=2),
    lambda t: attend(t.only(3), t.steps, t.steps, sliding_window=2, use_gate=True),
    lambda t: t.MultiHeadAttention(2, 3)(query=t.few_steps, value=t.steps),
    lambda t: t.GroupQueryAttention(3, 4, 2)(t.few_steps, t.steps, **SCORES),
    lambda t: t.GroupQueryAttention(3, 2, 1, use_gate=True)(t.steps, t.steps, **CAUSAL),
]


def pooled(t, x):
    """Shows both a tensor and its mask."""
    return [x, t.GlobalAveragePooling1D()(x)]


def both(t):
    return [t.embedded(), t.embedded("other_tokens")]


def encoder(t):
    x = t.embedded()
    return pooled(t, t.LayerNormalization()(t.Add()([x, attend(t, x, x)])))


MASKS = [
    lambda t: t.LSTM(3, **ALL)(t.embedded("open_tokens")),
    lambda t: t.GRU(3, go_backwards=True, unroll=True, **STEPS)(t.embedded()),
    lambda t: t.RNN(t.SimpleRNNCell(3), zero_output_for_mask=True, **STEPS)(t.embedded()),
    lambda t: t.SimpleRNN(3)(t.Masking()(t.Reshape((5, 1))(t.float_tokens))),
    lambda t: t.SimpleRNN(3)(t.SimpleRNN(3, **STEPS)(t.Dropout(0.5)(t.Dense(3)(t.embedded())))),
    lambda t: pooled(t, t.Bidirectional(t.SimpleRNN(3, **STEPS))(t.embedded())),
    lambda t: pooled(t, t.TimeDistributed(t.Dense(3))(t.embedded())),
    lambda t: pooled(t, t.Conv1D(3, 1)(t.embedded())),
    lambda t: pooled(t, t.Identity()(t.embedded())),
    lambda t: pooled(t, t.Rescaling(2.0)(t.BatchNormalization()(t.embedded()))),
    lambda t: pooled(t, t.keras.Sequential([t.Dense(3), t.ReLU()])(t.embedded())),
    lambda t: [pooled(t, kind()(both(t))) for kind in (t.Add, t.Multiply, t.Maximum)],
    lambda t: [pooled(t, kind()([t.embedded(), t.steps])) for kind in (t.Add, t.Multiply)],
    lambda t: [pooled(t, t.Concatenate(axis)(both(t))) for axis in (1, 2)],
    lambda t: pooled(t, t.Concatenate()([t.embedded(), t.steps])),
    lambda t: pooled(t, t.Attention()(both(t), **CAUSAL)),
    lambda t: pooled(t, attend(t, *both(t))),
    lambda t: attend(t, *both(t), dropout=0.5, call=CAUSAL),
    lambda t: t.GroupQueryAttention(3, 2, 1)(*both(t)),
    encoder,
    lambda t: pooled(t, t.GRU(4, **STEPS)(t.embedded(), initial_state=t.vector)),
    lambda t: t.GRU(4)(t.embedded(), initial_state=t.vector, mask=t.other_tokens > 0),
    lambda t: t.Bidirectional(t.SimpleRNN(4))(t.embedded(), initial_state=[t.vector] * 2),
]

FAMILIES = {"recurrent": RECURRENT, "wrappers": WRAPPERS, "attention": ATTENTION, "masks": MASKS}


@each_version
@pytest.mark.parametrize("family", FAMILIES)
def test_layers_agree_with_keras(family, version, tmp_path):
    check_cases(FAMILIES[family], version, tmp_path)


@each_version
def test_stateful_layers_carry_their_state_from_call_to_call(version, tmp_path):
    keras = KERAS[version]
    x = keras.Input((None, 4), 2, name="x")
    y = keras.layers.LSTM(3, stateful=True, **STEPS)(x)
    y = keras.layers.Bidirectional(keras.layers.GRU(2, stateful=True), name="y")(y)
    model = randomize(keras.Model(x, y))
    running = engines(import_keras(saved(model, tmp_path / "model.keras")))
    answers = []
    for _ in range(3):
        answers.append(np.asarray(model(sample_for("steps"))))
        for run in running.values():
            np.testing.assert_allclose(run({"x": sample_for("steps")})["y"], answers[-1], atol=1e-5)
    assert not np.allclose(answers[0], answers[1], atol=1e-3)


def test_the_input_is_projected_before_the_loop(tmp_path):
    keras = KERAS[3]
    model = keras.Sequential([keras.Input((None, 7)), keras.layers.LSTM(3, name="memory")])
    module = import_keras(saved(model, tmp_path / "model.keras"))
    (loop,) = (op for op in module.walk() if isinstance(op, tf.WhileRegion))
    kernels = [op.b.shape for op in loop.walk() if isinstance(op, tf.MatMul)]
    assert kernels == [(3, 12)]
    assert {op.loc for op in loop.walk()} == {"memory"}
