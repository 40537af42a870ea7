from support.rules import family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import shuffles

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def shuffled(x, shape=(1, 6, 4, 5)):
    return t.Reshape(t.Transpose(t.Reshape(x, [1, 2, 3, 4, 5]), [0, 2, 1, 3, 4]), list(shape))


def block(x):
    """A unit of ShuffleNet with its channels first, between ends that have them last."""
    kept, changed = t.Split(1, shuffled(t.Transpose(x, FIRST)), 2)
    changed = t.Transpose(t.Conv2D(t.Transpose(changed, LAST), w(3, 1, 1, 3)), FIRST)
    return t.Transpose(shuffled(t.Concatenation([kept, changed], 1)), LAST)


SHUFFLE = "reshape transpose reshape"
BLOCK = f"{SHUFFLE} split conv_2d concatenation {SHUFFLE}"

test = family_test(
    shuffles,
    fires("shuffle_by_gathering", "1x4x5x6", block, BLOCK),
    stays("shuffle_by_gathering", "1x6x4x5", lambda x: shuffled(x, (1, 3, 8, 5))),
    fires("shuffle_by_transposing", "1x6x4x5", shuffled, SHUFFLE),
    stays(
        "shuffle_by_transposing", "2x4", lambda x: t.Gather(t.Transpose(x, [1, 0]), [0, 2, 1, 3])
    ),
)
