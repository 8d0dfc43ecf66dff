"""Write files so that a kill or a full disk leaves each of them whole."""

import os
from collections.abc import Mapping
from pathlib import Path


def write(files: Mapping[Path, bytes]) -> None:
    """Write all of `files` aside, then rename them in order."""
    staged = {file: file.with_name(f".{file.name}.partial") for file in files}
    try:
        for file, partial in staged.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as stream:
                stream.write(files[file])
                stream.flush()
                os.fsync(stream.fileno())
        for file, partial in staged.items():
            partial.replace(file)
    finally:
        for partial in staged.values():
            partial.unlink(missing_ok=True)
