"""Model files. docs/model-format.md defines the format."""

import os
from io import BytesIO
from pathlib import Path
from typing import Any

from dsurv.models.saving.archive import pack, replace_file, unpack
from dsurv.models.saving.estimators import read_model, write_model


def save(model: Any, path: str | os.PathLike[str], include_data: bool) -> None:
    target = Path(path).expanduser()
    content = pack(write_model(model, include_data))
    try:
        read_model(unpack(BytesIO(content)))
    except ValueError as error:
        raise ValueError(f"The model is not saved, as it would not load: {error}") from error
    replace_file(target, content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    No code from the file is run. A damaged, foreign or newer file raises ValueError.
    """
    source = Path(path).expanduser()
    if source.exists() and not source.is_file():
        raise ValueError(f"{source} is not a file. Give the path that the model was saved to.")
    with source.open("rb") as file:
        try:
            return read_model(unpack(file))
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"{source} cannot be loaded: {error}") from error
        except Exception as error:  # zipfile, NumPy and SciPy each have their own kinds
            raise ValueError(f"{source} cannot be loaded: it is damaged ({error!r}).") from error
