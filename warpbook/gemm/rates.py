"""An H100's rates, for the estimates by which a launch chooses its tiles.

They were fitted to the times of some hundred tilings, on other shapes than those of the sweeps.
"""

SMS = 132
FULL_TILE = 128 * 256
WGMMA_STEP_US = 0.545  # 128 bytes of K in such a tile, before the clock drops
MMA_SYNC_STEP_US = 1.0
STEP_WAIT_US = 0.023  # what any step adds, however small its tile
MEMORY_BYTES_PER_US = 2.7e6
SM_BYTES_PER_US = 0.127e6  # what one SM can load
SHARED_BYTES_PER_US = 0.257e6  # and what passes through its shared memory
UNSHARED = 1.14  # a step is so much slower if others need its tile of B, and no cluster shares it
EDGE_US = 0.082  # for a step in which TMA fills 128 rows past the edge with zeros
LAUNCH_US = 1.5
TILE_US = 0.4
STORE_US = 1.3  # a full tile, by TMA
TURNED_STORE_US = 6.7  # and from registers, in which it lies transposed
