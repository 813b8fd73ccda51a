"""Batch order and dropout masks as functions of (seed, epoch, index).

No generator state exists, so every device and engine computes the same values for itself, in any
order. The arithmetic is 32-bit words held in int64, where no product overflows.
"""

from .types import Array, Namespace

WORD = 2**32 - 1


def scramble(word: Array) -> Array:
    """Hash a 32-bit word. The high bits of the result are the best mixed."""
    word = (word * 0x7FEB352D) & WORD
    return ((word ^ (word >> 15)) * 0x2C1B3C6D) & WORD


def subkey(key: Array, number: Array) -> Array:
    """Derive an unrelated key for each `number`."""
    word = scramble((scramble(key) + number) & WORD)
    return word ^ (word >> 16)


def shuffle(xp: Namespace, places: Array, rows: int, bits: int, key: int) -> Array:
    """Send `places` through a random permutation of `range(rows)`.

    Lay the rows out in a grid `2**bits` wide, whose last line may be short. Rotating each column
    by its own random amount is a permutation, and so is rotating each line; the two take turns.
    """
    full_lines, leftover = rows >> bits, rows & ((1 << bits) - 1)
    line, column = places >> bits, places & ((1 << bits) - 1)
    for turn in range(2):
        height = full_lines + xp.astype(column < leftover, xp.int64)
        line = _rotate(xp, line, height, column ^ subkey(key, 2 * turn))
        width = leftover + xp.astype(line < full_lines, xp.int64) * ((1 << bits) - leftover)
        column = _rotate(xp, column, width, line ^ subkey(key, 2 * turn + 1))
    return (line << bits) + column


def grid_bits(rows: int) -> int:
    """The `bits` that make `shuffle`'s grid nearly square."""
    return (rows.bit_length() - 1) // 2


def _rotate(xp: Namespace, index: Array, length: Array, word: Array) -> Array:
    moved = index + ((scramble(word & WORD) * (length & WORD)) >> 32)
    return xp.where(moved < length, moved, moved - length)


def dropout_mask(xp: Namespace, a: Array, places: Array, rate: float, key: int) -> Array:
    """Factors for `a`: zero with probability `rate`, otherwise what keeps the mean."""
    neurons = xp.arange(a.shape[1], dtype=xp.int64, device=a.device)
    draw = scramble(subkey(key, places) ^ subkey(key ^ WORD, neurons))
    kept = xp.astype(draw >> 8, a.dtype) >= rate * 2**24
    return xp.astype(kept, a.dtype) * (1 / (1 - rate))
