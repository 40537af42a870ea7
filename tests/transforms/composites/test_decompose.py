from tensorkiln.transforms.composites.decompose import NEVER_COMPOSITE
from tensorkiln.transforms.composites.library import LIBRARY


def test_the_library_defines_no_op_that_skips_it():
    assert not {kind.name.removeprefix("tf.") for kind in NEVER_COMPOSITE} & LIBRARY.keys()
