"""The memory saver's interface."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

from rushlight import _C, Tensor, cuda
from rushlight._unsupported import refuse

CpuBackupBackend = Literal["pinned", "mmap"]

_TAG_DEFAULT = "default"
# The allocator's numbers for the kinds of backup.
_BACKUPS = {None: 0, "pinned": 1, "mmap": 2, "disk": 3}


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes")


def _backup(on_cpu: bool, on_disk: bool, backend: str | None) -> int:
    if on_cpu and on_disk:
        raise AssertionError("enable_cpu_backup and enable_disk_backup cannot both be True")
    if not on_cpu:
        if backend is not None:
            raise ValueError("cpu_backup_backend needs enable_cpu_backup=True")
        return _BACKUPS["disk" if on_disk else None]
    backend = backend or os.environ.get("TMS_INIT_CPU_BACKUP_BACKEND") or "pinned"
    if backend not in ("pinned", "mmap"):
        raise ValueError(f"cpu_backup_backend must be 'pinned' or 'mmap', but is {backend!r}")
    return _BACKUPS[backend]


@contextmanager
def _allocating_in(tag: str | None, backup: int | None) -> Iterator[None]:
    earlier = _C.use_region(tag, backup)
    try:
        yield
    finally:
        _C.use_region(*earlier)


class TorchMemorySaver:
    """All instances act on the same regions."""

    enabled = True

    def __init__(self) -> None:
        # Whether `resume` keeps the backups, so that the next `pause` need not allocate them.
        self.retain_cpu_backup = _is_set("TMS_RETAIN_CPU_BACKUP")
        self._hook_mode = "preload"
        self._disk_backup_dir = os.environ.get("TMS_DISK_BACKUP_DIR")

    def region(
        self,
        tag: str = _TAG_DEFAULT,
        enable_cpu_backup: bool = False,
        enable_disk_backup: bool = False,
        cpu_backup_backend: CpuBackupBackend | None = None,
    ) -> AbstractContextManager[None]:
        """Makes pausable what this thread allocates inside, on any device.

        Without a backup, a pause loses the contents.
        """
        if not isinstance(tag, str):
            raise TypeError(f"a tag must be a str, but is {type(tag).__name__}")
        return _allocating_in(
            tag, _backup(enable_cpu_backup, enable_disk_backup, cpu_backup_backend)
        )

    @contextmanager
    def cuda_graph(
        self,
        cuda_graph: Any,
        pool: tuple[int, int] | None = None,
        stream: Any = None,
        capture_error_mode: str = "global",
        tag: str = _TAG_DEFAULT,
        enable_cpu_backup: bool = False,
        cpu_backup_backend: CpuBackupBackend | None = None,
    ) -> Iterator[None]:
        """`torch.cuda.graph`, with the memory that the capture allocates in a region."""
        region = self.region(tag, enable_cpu_backup, cpu_backup_backend=cpu_backup_backend)
        with cuda.graph(cuda_graph, pool, stream, capture_error_mode), region:
            yield

    def disable(self) -> AbstractContextManager[None]:
        """Allocates ordinary memory inside, whatever region surrounds it."""
        return _allocating_in(None, None)

    def pause(self, tag: str | None = None) -> None:
        """Frees the memory of a tag, or of all. Until `resume`, using its tensors raises."""
        if _is_set("TMS_INIT_ENABLE"):
            refuse("TMS_INIT_ENABLE, which would put a whole process in a region,")
        _C.pause_memory(tag or None, self._disk_backup_dir or tempfile.gettempdir())

    def resume(self, tag: str | None = None) -> None:
        """If memory runs out, this raises, and all stays paused with its backups."""
        _C.resume_memory(tag or None, bool(self.retain_cpu_backup))

    def get_cpu_backup(self, x: Tensor, zero_copy: bool = False) -> Tensor | None:
        """What `x` held when it was last paused, or None if that is not in host memory."""
        backup = _C.backup_of(x)
        if backup is None:
            return None
        # The backup has the bytes of `x`, without the signs that a lazy view flips.
        backup = backup.conj() if x.is_conj() else backup
        with self.disable():
            if x.is_neg():
                return backup.neg()
            return backup if zero_copy else backup.clone()

    def set_disk_backup_dir(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)
        self._disk_backup_dir = os.fspath(path)

    @property
    def hook_mode(self) -> str:
        """Both modes behave alike."""
        return self._hook_mode

    @hook_mode.setter
    def hook_mode(self, hook_mode: str) -> None:
        if hook_mode not in ("preload", "torch"):
            raise ValueError(f"hook_mode must be 'preload' or 'torch', but is {hook_mode!r}")
        self._hook_mode = hook_mode

    @property
    def memory_margin_bytes(self) -> int:
        """What a region must leave free on a GPU, when it grows or resumes."""
        return _C.region_margin()

    @memory_margin_bytes.setter
    def memory_margin_bytes(self, value: int) -> None:
        if value < 0:
            raise ValueError(f"memory_margin_bytes cannot be negative, but is {value}")
        _C.set_region_margin(value)
