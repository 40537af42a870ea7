"""Damage for a configuration that leaves it valid JSON."""

import copy

JUNK = [None, True, -1, 0, 1, 2, 7, 2**40, 0.5, "", "same", "Dense", [], [0], [1, 1], [[]], {}]


def mutate_entry(config, rng):
    """Replaces, drops or repeats one entry, anywhere."""
    places, pending = [], [config]
    while pending:
        nest = pending.pop()
        keys = [k for k in nest if "izer" not in k] if isinstance(nest, dict) else range(len(nest))
        places += [(nest, key) for key in keys]
        pending += [nest[key] for key in keys if isinstance(nest[key], dict | list)]
    (nest, key), (other, other_key) = rng.sample(places, 2)
    if rng.random() < 0.2:
        del nest[key]
    else:
        nest[key] = copy.deepcopy(other[other_key] if rng.random() < 0.3 else rng.choice(JUNK))
