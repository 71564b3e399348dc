"""An H100's rates, for the estimates by which a launch chooses its tiles.

They were fitted to some seven hundred times, on other shapes than those of the sweeps.
"""

SMS = 132
FULL_TILE = 128 * 256
WGMMA_STEP_US = 0.589  # 128 bytes of K in such a tile, before the clock drops
MMA_SYNC_STEP_US = 1.0
STEP_WAIT_US = 0.01  # what any step adds, however small its tile
MEMORY_BYTES_PER_US = 2.7e6
SM_BYTES_PER_US = 0.125e6  # what one SM can take in, by multicast or not
UNSHARED = 1.17  # a step is so much slower if others need its tile of B, and no cluster shares it
SHORT_K = 16  # steps, up to which that does not show
EDGE_US = 0.052  # for a step in which TMA fills 128 rows past the edge with zeros
LAUNCH_US = 2.2
SUM_US = 1.23  # the launch that adds the parts of K
WORKSPACE_BYTES_PER_US = 3.84e6
TILE_US = 0.555
STORE_US = 1.18  # a full tile, by TMA
TURNED_STORE_US = 2.3  # and from registers, in which it lies transposed
