"""CURVE key files: making a pair, and reading one. The format is ZeroMQ's own certificate."""

import os
import tempfile
from pathlib import Path

import zmq
import zmq.auth

from rls_service import atomic

KeySource = str | os.PathLike[str]

_Z85_KEY_LENGTH = 40


def generate(stem: KeySource) -> tuple[Path, Path]:
    """Write `stem.key` and `stem.key_secret`, and return their paths. No file is ever replaced."""
    public, secret = Path(f"{stem}.key"), Path(f"{stem}.key_secret")
    for path in (public, secret):
        if os.path.lexists(path):
            raise FileExistsError(f"{path} already exists: choose another name, or remove it first")
    secret.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # pyzmq writes the secret readable by all, so it does that in a private folder.
    with tempfile.TemporaryDirectory(dir=secret.parent) as folder:
        new_public, new_secret = zmq.auth.create_certificates(folder, "new")
        for made, path, mode in ((new_secret, secret, 0o600), (new_public, public, 0o666)):
            with atomic.replacing(path, mode) as file:
                file.write(Path(made).read_bytes())
    return public, secret


def public_key(source: KeySource) -> bytes:
    """A public key, given as its 40 characters or as the path of a key file."""
    text = os.fspath(source)
    if len(text) == _Z85_KEY_LENGTH and not text.endswith((".key", ".key_secret")):
        return _checked(text.encode(), "a public key")
    return _read(source)[0]


def key_pair(path: KeySource) -> tuple[bytes, bytes]:
    """The public and the secret key in a `.key_secret` file."""
    public, secret = _read(path)
    if secret is None:
        raise ValueError(f"{path} holds no secret key: give the .key_secret file")
    return public, _checked(secret, path)


def _read(path: KeySource) -> tuple[bytes, bytes | None]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no key file {path}: make one with `rls-service keygen`")
    public, secret = zmq.auth.load_certificate(path)
    return _checked(public, path), secret


def _checked(key: bytes, where: KeySource) -> bytes:
    try:
        if len(key) == _Z85_KEY_LENGTH:
            zmq.curve_public(key)  # Any 32 bytes will do here, so this checks just the encoding.
            return key
    except zmq.ZMQError:
        pass
    raise ValueError(f"{where}: this is not a CURVE key of 40 Z85 characters")
