"""The secret of an encrypted stream, team or transfer."""

import hmac
import os

from . import _native
from ._errors import InvalidArgument


class Key:
    """A group key of 256 bits. It keeps strangers out, but members can forge each other's packets.

    Neither repr() nor any error shows it. A pickle holds it in the clear.
    """

    SIZE = 32

    def __init__(self, material: bytes) -> None:
        """`material` must be 32 random bytes. A password is no key."""
        self._material = bytes(memoryview(material))
        if len(self._material) != self.SIZE:
            raise InvalidArgument(f"a key has {self.SIZE} bytes, not {len(self._material)}")

    @classmethod
    def generate(cls) -> "Key":
        """A new key, from the kernel's random bits."""
        return cls(os.urandom(cls.SIZE))

    @classmethod
    def parse(cls, text: str) -> "Key":
        """From 64 hexadecimal digits, as `verbcast keygen` prints them."""
        return cls(_native.parse_key(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Key":
        """Parses a file, which other users must not be able to read or write."""
        return cls(_native.load_key(os.fsencode(path)))

    def to_string(self) -> str:
        """What parse() takes."""
        return self._material.hex()

    def __bytes__(self) -> bytes:
        return self._material

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and hmac.compare_digest(self._material, other._material)

    def __hash__(self) -> int:
        return hash(self._material)

    def __repr__(self) -> str:
        return "<verbcast.Key>"


def key_bytes(key: Key | None) -> bytes | None:
    """The `key` option, as the extension takes it."""
    if key is not None and not isinstance(key, Key):
        raise TypeError(f"key must be a verbcast.Key, not {type(key).__name__}; see Key.parse()")
    return None if key is None else bytes(key)
