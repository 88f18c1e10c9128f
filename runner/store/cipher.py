"""AES-256-GCM for what leaves this machine. docs/store.md has the format.

Each scope, such as one run, has its own key, derived from a master key. A file names its master
key and its scope, so it opens wherever it is copied to, and needs no key file beside it.
"""

import hmac
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from runner.credentials import KEYS, RUN_KEYS, listed
from runner.errors import InputError

_MAGIC = b"\x89SWARM1\n"  # no format that we store begins like this; the digit is the version
_NONCE_BYTES, _TAG_BYTES, _BLOCK_BYTES = 12, 16, 2**20
_CHECK_BYTES = 4
_HEX_KEY = re.compile(r"[0-9a-fA-F]{64}")
NEW_KEY = "openssl rand -hex 32"


class WrongKeyError(InputError):
    """We lack the key to a file. The file may be intact, so it must never count as damaged."""


def is_on() -> bool:
    """Whether this process has any key."""
    return bool(_masters() or _granted())


def require_key(wanted: bool) -> None:
    """Refuse keys that cannot be read, and the lack of one where encryption is `wanted`."""
    if not is_on() and wanted:
        raise InputError(f"encrypt=true needs a key in {KEYS}. To make one: {NEW_KEY}")


def only_granted() -> bool:
    """Whether this is a machine that works for someone else, with keys for that work alone."""
    return bool(_granted()) and not _masters()


def key_ids() -> list[str]:
    return list(_masters())


def newest_key_id() -> str | None:
    return next(iter(_masters()), None)


def grant(scopes: Iterable[str]) -> str:
    """A value for RUN_KEYS that opens these scopes and no others, whichever master wrote them."""
    keys = (f"{key_id}/{scope}={key.hex()}" for scope in scopes for key_id, key in _keys(scope))
    return " ".join(keys)


def encrypt(data: bytes, scope: str) -> bytes:
    encrypt_file(BytesIO(data), sink := BytesIO(), scope)
    return sink.getvalue()


def encrypt_file(source: IO[bytes], sink: IO[bytes], scope: str) -> None:
    """Encrypt under the scope's newest key."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    if not (keys := _keys(scope)):
        raise WrongKeyError(f"This machine was given no key for {scope}. Launch the run again.")
    (key_id, key), nonce = keys[0], os.urandom(_NONCE_BYTES)
    header = _checked(_MAGIC + f"{key_id}/{scope}\n".encode())
    gcm = Cipher(algorithms.AES(key), modes.GCM(nonce)).encryptor()
    gcm.authenticate_additional_data(header)
    sink.write(header + nonce)
    while block := source.read(_BLOCK_BYTES):
        sink.write(gcm.update(block))
    sink.write(gcm.finalize() + gcm.tag)


def is_encrypted(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def is_encrypted_file(path: Path) -> bool:
    with path.open("rb") as file:
        return is_encrypted(file.read(len(_MAGIC)))


def decrypt(data: bytes, where: str) -> bytes | None:
    """The plain bytes, or None if any byte of `data` has changed."""
    return sink.getvalue() if decrypt_file(BytesIO(data), sink := BytesIO(), where) else None


def decrypt_file(source: IO[bytes], sink: IO[bytes], where: str) -> bool:
    """Returns False if any byte of `source` has changed. Then `sink` must be thrown away."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    magic, line = source.read(len(_MAGIC)), source.readline(_BLOCK_BYTES)
    header = magic + line + source.read(_CHECK_BYTES)
    if header != _checked(magic + line):
        return False
    key_id, _, scope = line[:-1].decode(errors="replace").partition("/")
    key = dict(_keys(scope)).get(key_id)
    if key is None:
        ours = f"has only {', '.join(_masters())}" if _masters() else "is not set"
        raise WrongKeyError(
            f"{where} is encrypted under the key {key_id}, and {KEYS} {ours}. "
            f"Add that key to {KEYS}; an old one goes after the new one."
        )
    with suppress(InvalidTag, ValueError):
        gcm = Cipher(algorithms.AES(key), modes.GCM(source.read(_NONCE_BYTES))).decryptor()
        gcm.authenticate_additional_data(header)
        tail = b""  # the file ends with its tag
        while block := source.read(_BLOCK_BYTES):
            tail += block
            sink.write(gcm.update(tail[:-_TAG_BYTES]))
            tail = tail[-_TAG_BYTES:]
        sink.write(gcm.finalize_with_tag(tail))
        return True
    return False


def _checked(header: bytes) -> bytes:
    # Without this, damage to a key's id would look like a key that the user lacks.
    return header + zlib.crc32(header).to_bytes(_CHECK_BYTES)


def _keys(scope: str) -> list[tuple[str, bytes]]:
    """The scope's key under each master's id, newest first."""
    derived = [(key_id, _derive(key, f"scope {scope}")) for key_id, key in _masters().items()]
    return derived + [(key_id, key) for key_id, own, key in _granted() if own == scope]


def _masters() -> dict[str, bytes]:
    texts = listed(KEYS)
    if not all(_HEX_KEY.fullmatch(text) for text in texts):
        raise InputError(
            f"{KEYS} must hold keys of 64 hexadecimal digits, newest first, with spaces between "
            f"them. To make one: {NEW_KEY}"
        )
    return {_derive(key, "id").hex()[:12]: key for key in map(bytes.fromhex, texts)}


def _granted() -> list[tuple[str, str, bytes]]:
    entries = (re.split("[/=]", entry) for entry in listed(RUN_KEYS))
    return [(key_id, scope, bytes.fromhex(key)) for key_id, scope, key in entries]


def _derive(master: bytes, purpose: str) -> bytes:
    """HKDF-Expand with SHA-256, whose first block is all that a 32-byte key needs."""
    return hmac.digest(master, f"spotswarm {purpose}\x01".encode(), "sha256")
