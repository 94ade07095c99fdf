"""Keeps worlds as small strings of bytes until their turn comes."""

import pickle
import zlib
from io import BytesIO
from typing import Any

from kvspec.explore.world import World
from kvspec.profiles.variants import Composed
from kvspec.spec.config import Config
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add

_CONSTANTS: dict[int, object] = {}
"""The frozen values that worlds share, by identity. They are most of a world, so they are left out of it."""


def _constant(identity: int) -> object:
    return _CONSTANTS[identity]


def _by_identity(value: object) -> tuple[Any, ...]:
    _CONSTANTS[id(value)] = value
    return _constant, (id(value),)


class _Pickler(pickle.Pickler):
    dispatch_table = dict.fromkeys((Add, Config, Composed, Layout), _by_identity)


def pickled(world: World) -> bytes:
    buffer = BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(world)
    return buffer.getvalue()


class Freezer:
    def __init__(self, typical: World) -> None:
        self.dictionary = pickled(typical)

    def freeze(self, world: World) -> bytes:
        packer = zlib.compressobj(1, wbits=13, memLevel=4, zdict=self.dictionary)
        return packer.compress(pickled(world)) + packer.flush()

    def thaw(self, frozen: bytes) -> bytes:
        """A pickle, from which any number of copies can be made."""
        return zlib.decompressobj(zdict=self.dictionary).decompress(frozen)
