"""Random descriptors, each with the array of offsets that NumPy gets by the same steps."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from harness.spec import Embed, Merge, Pad, PassThrough, TensorDescriptor, Unmerge, Xor

PADDING = -1


def offsets_of(descriptor):
    points = np.ndindex(descriptor.lengths)
    flat = [descriptor.offset(*p) if descriptor.is_valid(*p) else PADDING for p in points]
    return np.reshape(flat, descriptor.lengths)


def random_tree(rng):
    lengths = [rng.choice([1, 2, 3, 4, 6, 8]) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.3:
        descriptor, array = TensorDescriptor.packed(lengths), np.arange(prod(lengths))
        array = array.reshape(lengths)
    else:
        strides = [rng.randint(0, 40) for _ in lengths]
        descriptor = TensorDescriptor.strided(lengths, strides)
        array = _walk(np.arange(1000), lengths, strides)
    for _ in range(rng.randint(1, 3)):
        steps, array = _random_layer(rng, array)
        descriptor = descriptor.transform(*steps)
    return descriptor, array


def _random_layer(rng, array):
    """Each step takes the array's last axes, and its new axes are then moved to the front."""
    waiting = rng.sample(range(array.ndim), array.ndim)
    array, made = array.transpose(waiting), []
    while waiting:
        kind, settings, taken, changed = _random_step(rng, array, len(waiting))
        given = changed.ndim - array.ndim + taken
        array = np.moveaxis(changed, range(-given, 0), range(given))
        made.insert(0, (kind, settings, waiting[-taken:], given))
        del waiting[-taken:]
    places = rng.sample(range(array.ndim), array.ndim)
    left = iter(places)
    steps = [
        kind(*settings, lower=lower, upper=[next(left) for _ in range(given)])
        for kind, settings, lower, given in made
    ]
    return steps, np.moveaxis(array, range(array.ndim), places)


def _random_step(rng, array, available):
    *front, length = array.shape
    kinds = [PassThrough, Merge, Unmerge] + [Pad, Embed] * (array.size < 400)
    kind = rng.choice(kinds + [Xor, Xor] * (available > 1 and length.bit_count() == 1))
    if kind is Merge:
        taken = rng.randint(1, available)
        return kind, (), taken, array.reshape(*array.shape[:-taken], -1)
    if kind is Unmerge:
        lengths = [length]
        for _ in range(rng.randint(1, 2)):
            whole = lengths.pop()
            factor = rng.choice([n for n in range(1, whole + 1) if whole % n == 0])
            lengths += [factor, whole // factor]
        return kind, (lengths,), 1, array.reshape(*front, *lengths)
    if kind is Pad:
        amounts = rng.randint(0, 2), rng.randint(0, 2)
        widths = [(0, 0)] * len(front) + [amounts]
        return kind, amounts, 1, np.pad(array, widths, constant_values=PADDING)
    if kind is Embed:
        window, hop = rng.randint(1, min(length, 3)), rng.randint(1, 3)
        walk = ((length - window) // hop + 1, window), (hop, 1)
        return kind, walk, 1, _walk(array, *walk)
    if kind is Xor:
        rows, columns = np.indices(array.shape[-2:])
        return kind, (), 2, array[..., rows, columns ^ (rows % length)]
    return kind, (), 1, array


def _walk(array, lengths, strides):
    steps = [stride * array.strides[-1] for stride in strides]
    return as_strided(array, (*array.shape[:-1], *lengths), (*array.strides[:-1], *steps)).copy()
