import numpy as np
import tensorflow as tf

from tensorkiln.formats.farmhash import fingerprint64


def test_every_length_hashes_as_in_tensorflow():
    texts = [np.random.default_rng(size).bytes(size) for size in range(260)]
    right = tf.fingerprint(texts).numpy().view("<u8")[:, 0]
    assert [fingerprint64(text) for text in texts] == right.tolist()
