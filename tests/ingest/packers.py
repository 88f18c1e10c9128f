"""The ways in which an export gets compressed or archived."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa


def zipped(data, name="bars.csv"):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
        archive.writestr("README.txt", "Thank you for your order.")
        archive.writestr(f"__MACOSX/._{name}", b"\0\5\26\7")
    return sink.getvalue()


def tarred(data):
    sink, entry = io.BytesIO(), tarfile.TarInfo("./export/bars.csv")
    entry.size = len(data)
    with tarfile.open(fileobj=sink, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(sink.getvalue(), mtime=0)


PACKERS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "zip": zipped,
    "tar": tarred,
}
