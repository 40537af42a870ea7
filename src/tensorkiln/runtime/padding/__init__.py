"""Runs inputs of many lengths on one compiled function, as XLA's dynamic padder does.

Each dynamic axis gets a capacity, and tensors lie in the corner of their padded shape. Kernels read
the true sizes at run time, skip the padding, and never let it reach a result.

    sizes.py       what a symbolic size is in a call, and the guards that a call must pass
    builder.py     the padded function as it is built
    rules.py       how each op treats a dynamic axis; slices.py and reshapes.py have the longer ones
    dispatch.py    chooses capacities, and compiles again only when a call outgrows them
"""
