from collections.abc import Sequence
from pathlib import Path

MAX_COMPONENTS: int
MAX_STATES: int
MAX_TAPS: int
MAX_RECOMPUTED_TAPS: int
CONV_SCRATCH_STEPS: int

class PotentialRoom:
    def __init__(self, components: int, has_shares: bool) -> None: ...
    prepared: int
    bins: int
    elements_per_bin_value: int
    share: int
    elements_per_share: int
    most_shares: int
    table: int
    positions_per_table_value: int
    least_table_positions: int

class SelectiveCuts:
    def __init__(self, state_bytes: int) -> None: ...
    interval: int
    block_channels: int
    least_chunk_steps: int
    most_chunk_lanes: int

class Analysis:
    def __init__(self, program: str, backward: bool, has_flags: bool, has_inits: bool) -> None: ...
    state_dtype: str
    def interval(self, length: int | None, stride: int | None) -> int: ...
    is_affine: bool
    obstacle: str | None
    cuda: str
    def scratch_rate(self, sums: int, data_bytes: int) -> tuple[int, int] | None: ...

def targets() -> list[tuple[str, object, object]]: ...
def set_nvrtc_folders(folders: Sequence[Path | None]) -> None: ...
def cache_folder() -> Path | None: ...
def cache_fault(folder: Path) -> str | None: ...
def driver_version() -> tuple[int, int]: ...
def nvrtc(architecture: int, driver_major: int) -> tuple[tuple[int, int, int], Path]: ...
