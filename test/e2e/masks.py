"""The masks that dropout draws, computed by NumPy."""

import math

import numpy as np
import torch

from graphs import Graph


def threefry(key, low, high=0):
    """The first word of Threefry-2x32-13, for the counters with these two words."""
    keys = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    x, y = (words.astype(np.uint32) for words in np.broadcast_arrays(low, high))
    for turn in range(13):
        if turn % 4 == 0:
            x, y = x + keys[turn // 4 % 3], y + keys[(turn // 4 + 1) % 3] + turn // 4
        bits = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8]
        x = x + y
        y = (y << bits | y >> 32 - bits) ^ x
    return x


def kept(shape, rate, site, step=1, seed=0):
    first = ((seed * 0x9E3779B97F4A7C15 >> 32) + step) % 2**32
    bits = threefry((first, site), np.arange(math.prod(shape))).view(np.int32)
    return torch.from_numpy(bits >= int(rate * 2**32) - 2**31).view(shape)


class Dropping(Graph):
    """PyTorch computes it with the masks of the first step."""

    sites = 0

    def dropout(self, x, rate):
        mask = kept(x.shape, rate, self.sites)
        self.sites += 1
        return self.define(f"dropout {x.name} rate {rate} : RESULT", x.tensor * mask / (1 - rate))
