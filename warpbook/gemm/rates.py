"""An H100's rates, for the estimates by which a launch chooses its tiles.

They were fitted to over a thousand times, on other shapes than those of the sweeps.
"""

SMS = 132
FULL_TILE = 128 * 256
WGMMA_STEP_US = 0.533  # 128 bytes of K in such a tile, before the clock drops
MMA_SYNC_STEP_US = 1.0
MEMORY_BYTES_PER_US = 2.82e6
SM_BYTES_PER_US = 0.117e6  # what one SM can take in, by multicast or not
L2_BYTES_PER_US = 11.9e6  # and what L2 gives to all together
UNSHARED = 1.15  # a step is so much slower if others need its tile of B, and no cluster shares it
SHORT_K = 16  # steps, up to which neither of the last two shows
EDGE_US = 0.064  # for a step in which TMA fills 128 rows past the edge with zeros
LAUNCH_US = 2.36
SUM_US = 1.0  # the launch that adds the parts of K
WORKSPACE_BYTES_PER_US = 3.3e6
TILE_US = 0.26
STORE_US = 1.29  # a full tile, by TMA
TURNED_STORE_US = 3.17  # and from registers, in which it lies transposed
