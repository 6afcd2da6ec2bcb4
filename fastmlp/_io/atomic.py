"""Atomic file writes: after an error or a crash, the previous file is intact."""

import os
import shutil
import sys
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes) -> None:
    """Write `content` to a temporary file, and rename that to `path`.

    Like a plain write, this follows symbolic links, requires write permission, and preserves the
    owner and mode. If a rename would change the owner, the file is overwritten in place instead.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        error_type = IsADirectoryError if target.is_dir() else OSError
        raise error_type(f"cannot write {os.fspath(path)!r}: it is not a regular file")
    temp_path = target.with_name(f".fastmlp-{os.urandom(8).hex()}.tmp")
    try:
        with open(temp_path, "xb") as file:
            can_replace = not target.exists() or _copy_file_attributes(target, temp_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if can_replace:
            os.replace(temp_path, target)
        else:
            temp_path.unlink()  # frees enough disk space for the write in place
            target.write_bytes(content)
    except OSError as error:
        error.filename = os.fspath(path)  # report the caller's path instead of temp_path
        raise
    finally:
        if temp_path.exists():
            temp_path.unlink()


def _copy_file_attributes(source: Path, destination: Path) -> bool:
    """Copy the mode and owner of `source`. Return False if changing the owner is not permitted."""
    os.close(os.open(source, os.O_WRONLY))  # a rename does not check the file's write permission
    shutil.copystat(source, destination)
    if sys.platform != "win32":
        try:
            os.chown(destination, source.stat().st_uid, source.stat().st_gid)
        except PermissionError:
            return False
    return True
