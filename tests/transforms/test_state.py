"""Variables and tables, from a SavedModel to LiteRT."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import converted, sample
from support.tensorflow_files import check_saved_model, save
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tensorflow import import_saved_model

VECTOR = tf.TensorSpec([3])
X = {"x": sample(3)}


def holding(**attributes):
    root = tf.Module()
    for name, value in attributes.items():
        setattr(root, name, value)
    return root


def test_state_is_shared_by_signatures(tmp_path):
    m = holding(total=tf.Variable([1.0, 2, 3]), count=tf.Variable(0), gain=tf.Variable(2.0))

    def add(x):
        before = m.total.read_value()
        m.total.assign_add(x * m.gain)
        m.count.assign_sub(1)
        return {"before": before, "after": m.total.read_value()}

    def reset(x):
        m.total.assign(x)
        return {"count": m.count.read_value()}

    save(tmp_path, m, add=(add, VECTOR), reset=(reset, VECTOR))
    ops = check_saved_model(tmp_path, ("add", X), ("add", X), ("reset", X), ("add", X))
    assert ops["tfl.call_once"] == 2
    assert ops["tfl.assign_variable"] == 5  # The gain is frozen, so only two are initialized.


def test_state_in_loops_and_branches(tmp_path):
    m = holding(total=tf.Variable(tf.zeros(3)))

    def accumulate(x):
        def step(i):
            added = tf.cond(x[i] > 0, lambda: m.total.assign_add(x), lambda: m.total.read_value())
            with tf.control_dependencies([added]):
                return (i + 1,)

        before = m.total + 0.5
        tf.while_loop(lambda i: i < 3, step, (0,))
        return before, m.total * 2

    save(tmp_path, m, serving_default=(accumulate, VECTOR))
    check_saved_model(tmp_path, {"x": np.float32([1, -2, 3])}, {"x": np.float32([-1, 2, -3])})


def test_gathers_and_scatters(tmp_path):
    m = holding(cache=tf.Variable(sample(4, 3)), table=tf.Variable(sample(4, 3, seed=1)))

    def update(x, i):
        m.cache.scatter_update(tf.IndexedSlices(x[None], i[:1]))
        m.cache.scatter_add(tf.IndexedSlices(tf.gather(m.table, i), i))
        m.cache.scatter_nd_update([[0, 1]], x[:1])
        m.cache[3, 1:].assign(x[:2])
        return tf.gather_nd(m.cache, i[:, None]), m.cache.read_value()

    save(tmp_path, m, serving_default=(update, VECTOR, tf.TensorSpec([2], tf.int32)))
    check_saved_model(tmp_path, X | {"i": np.int32([2, 2])}, X | {"i": np.int32([0, 3])})


def test_training_step(tmp_path):
    m = holding(weights=tf.Variable(sample(3, 3)), parity=tf.Variable(False))

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.tanh(x[None] @ m.weights) - 1))
        m.weights.assign_sub(0.1 * tape.gradient(loss, m.weights))
        return loss, m.parity.assign(~m.parity)

    check_saved_model(save(tmp_path, m, serving_default=(train, VECTOR)), X, X, X)


def test_state_that_no_output_depends_on_vanishes(tmp_path):
    m = holding(calls=tf.Variable(0))

    def count(x):
        m.calls.assign(m.calls + 1)
        return -x

    ops = check_saved_model(save(tmp_path, m, serving_default=(count, VECTOR)), X)
    assert [name for name in ops if name.startswith("tfl.")] == ["tfl.neg"]


def test_variable_that_changes_shape_is_refused(tmp_path):
    m = holding(seen=tf.Variable(tf.zeros(0), shape=[None]))
    save(
        tmp_path,
        m,
        serving_default=(lambda x: m.seen.assign(tf.concat([m.seen, x], 0)) + 1, VECTOR),
    )
    with pytest.raises(ModelError, match="needs a fixed shape"):
        converted(import_saved_model(tmp_path))


WORDS = np.array([b"pear", b"fig", b"", b"plum"], object)
COLUMNS = {
    "words": (WORDS, np.array([b"fig", b"kiwi", b"", b"pear"], object), b"?"),
    "close": (np.int64([5, 2, 7, 3]), np.int64([2, 4, 7, -(2**62), 99]), np.int64(-1)),
    "far": (np.int64([2**40, -9, 77, 3]), np.int64([77, 4, -9, -10, 2**40, 2**41]), np.int64(-1)),
    "int32": (np.int32([900, 1, 30, 4]), np.int32([4, 900, 5]), np.int32(-1)),
    "floats": (sample(4), None, np.float32(9)),
}


@pytest.mark.parametrize(
    "pair",
    [
        "words close",
        "far words",
        "words floats",
        "words words",
        "close far",
        "far floats",
        "int32 int32",
    ],
)
def test_static_table(tmp_path, pair):
    (keys, asked, _), (values, _, default) = (COLUMNS[name] for name in pair.split())
    filled = tf.lookup.KeyValueTensorInitializer(tf.constant(keys), tf.constant(values))
    m = holding(table=tf.lookup.StaticHashTable(filled, default), calls=tf.Variable(0))

    def look_up(x):
        return m.table.lookup(x), m.table.size(), m.calls.assign_add(1) * 2

    save(tmp_path, m, serving_default=(look_up, tf.TensorSpec([None], tf.constant(asked).dtype)))
    check_saved_model(tmp_path, {"x": asked}, {"x": asked[:1]})


def test_vocabulary_file(tmp_path):
    vocabulary = tmp_path / "words.txt"
    vocabulary.write_bytes(b"pear,7\r\nfig,9\nplum,1\n")

    def table(*columns):
        filled = tf.lookup.TextFileInitializer(str(vocabulary), *columns, delimiter=",")
        return tf.lookup.StaticHashTable(filled, -1)

    m = holding(lines=table(tf.string, -2, tf.int64, -1), counts=table(tf.string, 0, tf.int64, 1))
    both = (lambda x: (m.lines.lookup(x), m.counts.lookup(x)), tf.TensorSpec([3], tf.string))
    folder = save(tmp_path / "model", m, serving_default=both)
    vocabulary.unlink()
    check_saved_model(folder, {"x": np.array([b"fig,9", b"plum", b"pear"], object)})

    (folder / "assets" / "words.txt").unlink()
    vocabulary.write_text("outside,1\n")
    (folder / "assets" / "words.txt").symlink_to(vocabulary)
    with pytest.raises(ModelError, match="a link that leads out of the assets"):
        import_saved_model(folder)
