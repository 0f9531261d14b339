"""The container: an uncompressed zip of model.json and the arrays that it names."""

import errno
import json
import os
import secrets
import shutil
import zipfile
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dsurv import __version__
from dsurv.saving.fields import Fields
from dsurv.saving.migrations import VERSION, migrate

FORMAT = "dsurv-model"

_INDEX = "model.json"
_FOREIGN = "it is not a dsurv model file, or is cut short. Only files from model.save() load."


def pack(fields: dict[str, Any]) -> bytes:
    arrays: dict[str, NDArray[Any]] = {}

    def as_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: as_json(item) for name, item in value.items()}
        if isinstance(value, list):
            return [as_json(item) for item in value]
        if isinstance(value, np.ndarray):
            arrays[name := f"{len(arrays)}.npy"] = value
            return {"npy": name}
        if isinstance(value, float) and not np.isfinite(value):
            return str(value)
        return value.item() if isinstance(value, np.generic) else value

    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    index, content = json.dumps(as_json(header | fields), indent=1), BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as out:
                np.lib.format.write_array(out, array, version=(1, 0), allow_pickle=False)
    return content.getvalue()


def unpack(file: BinaryIO) -> Fields:
    size = file.seek(0, os.SEEK_END)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError(_FOREIGN) from None
    with archive:
        # Each is read once at most, so that all of them together are no larger than the file.
        unread = {member.filename: member for member in archive.infolist()}
        if _INDEX not in unread:
            raise ValueError(_FOREIGN)
        if sum(
            max(member.file_size, member.compress_size) for member in unread.values()
        ) > size or any(member.compress_type != zipfile.ZIP_STORED for member in unread.values()):
            raise ValueError(
                "its contents are compressed, or claim more space than it has. Use the file as "
                "save() wrote it."
            )

        def with_arrays(fields: dict[str, Any]) -> Any:
            if fields.keys() != {"npy"}:
                return fields
            if fields["npy"] not in unread:
                raise ValueError("it is damaged: an array is missing, or is used twice.")
            return _read_array(archive.read(unread.pop(fields["npy"])))

        index = archive.read(unread.pop(_INDEX))
        _check_version(index)
        return migrate(Fields(json.loads(index, object_hook=with_arrays)))


def _check_version(index: bytes) -> None:
    try:
        fields = json.loads(index)
    except ValueError:
        raise ValueError(_FOREIGN) from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(_FOREIGN)
    version = Fields(fields).count("version", 1)
    if version > VERSION:
        raise ValueError(
            f"it has format {version}, from dsurv {fields.get('written_by')!s:.20}, but dsurv "
            f"{__version__} reads only up to format {VERSION}. Upgrade dsurv."
        )


def _read_array(content: bytes) -> NDArray[Any]:
    stream = BytesIO(content)
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind in "biufmM" and prod(shape) * dtype.itemsize == len(content) - stream.tell():
            array = np.load(BytesIO(content), allow_pickle=False)
            return array.astype(dtype.newbyteorder("="), copy=False)
    raise ValueError("it is damaged: an array is not the numbers that its header describes.")


def replace_file(path: Path, content: bytes) -> None:
    """As writing to `path` would, through links and with its permissions, but all or nothing."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a file. Give a file's path, such as 'model.dsurv'.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    partial = target.with_name(f".dsurv-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
