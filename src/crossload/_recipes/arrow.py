"""Arrow and Parquet: readers and files are reopened, and mapped tables are mapped again."""

from typing import Any

import pyarrow as pa

from .._notices import announce
from .._pickling import instances
from .._pickling.file_identity import FileIdentity
from .._pickling.pickler import Pickler
from .._pickling.reducers import files
from .._pickling.registry import Reduction, Refusal, reduces
from .openings import openings


@reduces(
    pa.ipc.RecordBatchFileReader, pa.ipc.RecordBatchStreamReader, "pyarrow.parquet.core.ParquetFile"
)
def _reduce_reader(pickler: Any, reader: Any) -> Reduction:
    opening = openings.readers.get(reader)
    if opening is None:
        raise Refusal(
            "it was opened before crossload was installed, and does not say which file it reads"
        )
    source = opening.source
    if opening.status is not None:
        identity = FileIdentity.of(source, opening.status)
        pickler.note(reader, "reopened", identity.size, identity.path)
        source = identity
    if not pickler.is_message and not pickler.is_dry_run:
        announce("arrow", "Arrow and Parquet readers are reopened in each worker")
    consumed = (
        reader.stats.num_record_batches if isinstance(reader, pa.ipc.RecordBatchStreamReader) else 0
    )
    kwargs = {name: value for name, value in opening.kwargs.items() if value is not None}
    arguments = (type(reader), source, opening.position, opening.args, kwargs, consumed)
    return instances.guarded((_reopen, arguments), type(reader))


def _reopen(
    kind: Any, source: Any, position: int | None, args: Any, kwargs: Any, consumed: int
) -> Any:
    if type(source) is FileIdentity:
        source = source.verify(unchanged=True)
    elif position is not None:
        source.seek(position)
    reader = kind.__new__(kind)
    base = next(base for base in kind.__mro__ if base.__module__.startswith("pyarrow"))
    base.__init__(reader, source, *args, **kwargs)
    for _ in range(consumed):
        reader.read_next_batch()
    return reader


@reduces(pa.MemoryMappedFile, pa.OSFile)
def _reduce_file(pickler: Pickler, file: Any) -> Reduction:
    if file.closed:
        raise Refusal("it was closed")
    if not file.readable():
        raise Refusal("it is being written, which only one process can continue")
    identity = files.identify(file.fileno())
    pickler.note(file, "reopened", identity.size, identity.path)
    mode = "r+" if file.writable() else "r"
    opener = pa.memory_map if isinstance(file, pa.MemoryMappedFile) else pa.OSFile
    return instances.guarded((_reopen_file, (opener, identity, mode, file.tell())), type(file))


def _reopen_file(opener: Any, identity: FileIdentity, mode: str, position: int) -> Any:
    file = opener(identity.verify(), mode)
    file.seek(position)
    return file


@reduces(pa.BufferReader)
def _reduce_buffer_reader(pickler: Pickler, reader: Any) -> Reduction:
    position = reader.tell()
    reader.seek(0)
    buffer = reader.read_buffer()
    reader.seek(position)
    return _read_buffer, (buffer, position)


def _read_buffer(buffer: Any, position: int) -> Any:
    reader = pa.BufferReader(buffer)
    reader.seek(position)
    return reader


@reduces(pa.Buffer)
def _reduce_buffer(pickler: Pickler, buffer: Any) -> Reduction:
    return pa.py_buffer, (pickler.memory(buffer.address, buffer.size, buffer, borrowed=True),)


@reduces(pa.ipc.IpcReadOptions)
def _reduce_options(pickler: Pickler, options: Any) -> Reduction:
    names = ("ensure_native_endian", "use_threads", "included_fields")
    return _options, ({name: getattr(options, name) for name in names},)


def _options(values: dict[str, Any]) -> Any:
    return pa.ipc.IpcReadOptions(**values)
