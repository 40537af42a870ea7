import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample


def spectrum(*shape):
    return sample(*shape, dtype="complex64")


@pytest.mark.parametrize("n", [1, 2, 7, 16, 67, 400, 514, 1024])
def test_any_length(n):
    """They take in turn one matrix, the builtin, factors, and a large prime."""
    tolerance = 2e-6 * max(n, 9) ** 0.5

    def function(x, z):
        return tf.signal.rfft(x), tf.signal.fft(z), tf.signal.ifft(z), tf.signal.irfft(z, [n])

    def exactly(x, z):
        results = function(tf.cast(x, tf.float64), tf.cast(z, tf.complex128))
        return [tf.cast(y, tf.complex64 if y.dtype.is_complex else tf.float32) for y in results]

    check(
        function, sample(2, n), spectrum(2, n), shapes=[[None, n]] * 2, like=exactly, atol=tolerance
    )


@pytest.mark.parametrize("n", [8, 12, 32])
@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_input_is_cut_or_padded(n, shapes):
    def function(x, z):
        return tf.signal.rfft(x, [n]), tf.signal.irfft(z, [n])

    check(function, sample(3, 10), spectrum(3, 10), shapes=shapes)


@pytest.mark.parametrize("lengths", [[4, 8], [3, 8], [5, 7], [2, 3, 4]])
def test_several_axes(lengths):
    rfft, irfft, fft, ifft = (
        getattr(tf.signal, f"{name}{len(lengths)}d") for name in ("rfft", "irfft", "fft", "ifft")
    )
    shape = (2, *lengths)
    check(
        lambda x, z: (rfft(x, lengths), irfft(rfft(x), lengths), fft(z), ifft(z)),
        *(sample(*shape), spectrum(*shape)),
    )


def test_a_computed_length_cuts_or_pads():
    also = [(spectrum(5), np.int32([length])) for length in (1, 5, 13)]
    check(tf.signal.irfft, spectrum(5), np.int32([8]), also=also)


@pytest.mark.parametrize("fft_length", [32, 30])
@pytest.mark.parametrize("shapes", [None, [[None, None]]])
def test_masking_a_spectrogram(fft_length, shapes):
    def enhance(x):
        frames = tf.signal.stft(x, 30, 10, fft_length)
        masked = frames * tf.cast(tf.sigmoid(tf.abs(frames)), tf.complex64)
        return tf.signal.inverse_stft(masked, 30, 10, fft_length)

    check(enhance, sample(2, 100), shapes=shapes)


def test_mfcc():
    def mfcc(x):
        mel = tf.signal.linear_to_mel_weight_matrix(10, 33, 8000, 100, 3800)
        energies = tf.tensordot(tf.abs(tf.signal.stft(x, 50, 25)), mel, 1)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(energies + 1e-3))

    module = check(mfcc, sample(2, 200), shapes=[[None, 200]])
    assert {"tfl.rfft2d", "tfl.complex_abs"} <= {op.name.lower() for op in module.walk()}


@pytest.mark.parametrize(
    "function",
    [
        lambda z, w: (z + w, z - w, -z, z * w, z / w, tf.square(z), tf.exp(z), z * (2 + 1j)),
        lambda z, w: (tf.math.conj(z), tf.math.angle(z), tf.abs(z * w), tf.cast(z, tf.float32)),
        lambda z, w: (
            tf.matmul(z, z, transpose_b=True),
            tf.matmul(z[None], z[None], adjoint_a=True),
        ),
        lambda z, w: (
            tf.reduce_mean(z, 0),
            tf.concat([z, w[None]], 0),
            tf.transpose(z),
            z[1:, ::2],
        ),
        lambda z, w: (tf.where(tf.math.real(z) > 0, z, w), tf.split(z, 2, 1), tf.shape(z * w)),
        lambda z, w: (tf.complex(tf.math.imag(z), tf.math.real(w)), tf.complex(0.0, tf.abs(z))),
        lambda z, w: (tf.math.log(z), z == z[0], z != z[0], tf.math.divide_no_nan(w, z - z[0])),
        lambda z, w: (tf.einsum("ab,cb->ac", z, z), tf.roll(z, 1, 1), tf.linalg.adjoint(z)),
    ],
)
def test_complex_arithmetic(function):
    check(function, spectrum(3, 4), spectrum(4))


def test_magnitudes_neither_overflow_nor_vanish():
    x = np.array([0, 1e-30, 3, 1e30], "f4")
    check(lambda x, y: tf.abs(tf.complex(x, y)), x[:, None], x, atol=0)


@pytest.mark.parametrize("shapes", [None, [[None, 2], []]])
def test_the_speech_front_end(shapes):
    def features(x, rate):
        powers, magnitudes = (
            tf.raw_ops.AudioSpectrogram(input=x, window_size=200, stride=90, magnitude_squared=flag)
            for flag in (True, False)
        )
        cepstra = (tf.raw_ops.Mfcc(spectrogram=powers, sample_rate=each) for each in (8000, rate))
        return magnitudes, *cepstra

    check(features, sample(500, 2), np.int32(16000), shapes=shapes, atol=1e-4)


def test_a_dynamic_size_of_either_part_may_be_one():
    def function(x, y):
        return [tf.math.real(tf.complex(x, y)), tf.math.imag(tf.complex(x, y))]

    check(function, sample(4), sample(1), shapes="dynamic", also=[[sample(1), sample(4)]])


def test_only_the_real_part_decides_a_truth_value():
    check(lambda x, y: tf.cast(tf.complex(x, y), tf.bool), *np.float32([[0, 0, 2], [0, 1, 0]]))


def test_a_dynamic_length_takes_a_loop():
    def transforms(x):
        spectrum = tf.signal.rfft(x)
        planes = tf.signal.ifft2d(tf.complex(x, x * x))
        return spectrum, tf.signal.irfft(spectrum), planes

    also = [(sample(1, 2),), (sample(3, 16),), (sample(2, 1001),)]
    check(transforms, sample(2, 7), shapes="dynamic", also=also, atol=1e-4)
