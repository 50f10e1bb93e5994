"""Finds the random generators in a kernel, wherever they are held, and gives them new states."""

import contextlib
import gc
import itertools
import random
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import inert
from .preloads.spies import Spies

_CHUNK = 10_000
_LOCK_PATIENCE_SECONDS = 5.0  # For all generators together.


def _reseed_bits(generator: Any) -> None:
    # One that is half made, as in another thread, would crash. Only MT19937 can do without a seed.
    has_state = "MT19937" in map(inert.class_name, inert.ancestors(type(generator)))
    if generator._seed_seq is None and not has_state:
        return
    # Unlike `state`, this also replaces the seed that `spawn` derives children from.
    generator.__setstate__(type(generator)().__getstate__())


def _forget_spare_normal(legacy: Any) -> None:
    legacy.set_state(legacy.get_state(legacy=False) | {"has_gauss": 0, "gauss": 0.0})


# By the module and name of a class, since a kernel can have two copies of a library.
_RESEEDERS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("random", "Random"): lambda generator: generator.seed(),
    ("numpy.random.bit_generator", "BitGenerator"): _reseed_bits,
    ("numpy.random.mtrand", "RandomState"): _forget_spare_normal,
    ("numpy.random", "RandomState"): _forget_spare_normal,
    ("numpy.random", "BitGenerator"): _reseed_bits,
    ("torch._C", "Generator"): lambda generator: generator.seed(),
}


def _reseeder(cls: type) -> Callable[[Any], object] | None:
    names = ((inert.class_module(base), inert.class_name(base)) for base in inert.ancestors(cls))
    return next((_RESEEDERS[name] for name in names if name in _RESEEDERS), None)


def _among(objects: list[Any]) -> Iterator[object]:
    # Classes go by their ids, since hashing one could run its metaclass.
    classes = dict(zip(map(id, map(type, objects)), map(type, objects), strict=True))
    wanted = {key for key, cls in classes.items() if _reseeder(cls)}
    return itertools.compress(objects, map(wanted.__contains__, map(id, map(type, objects))))


def _untracked(objects: list[Any]) -> Iterator[list[Any]]:
    """What the objects hold that the collector doesn't list, in pieces."""
    for at in range(0, len(objects), _CHUNK):
        held = objects[at : at + _CHUNK]
        while held := list(itertools.filterfalse(gc.is_tracked, gc.get_referents(*held))):
            # Tuples that share their parts would otherwise multiply at each level.
            held = list(dict(zip(map(id, held), held, strict=True)).values())
            yield held


def find() -> list[object]:
    gc.unfreeze()  # The collector doesn't list frozen objects.
    objects = gc.get_objects()
    found = list(_among(objects))
    if inert.loaded("torch._C", "Generator"):  # The one kind that it doesn't track.
        for held in _untracked(objects):
            found += _among(held)
    return found


def _comes_free(generator: Any, deadline: float) -> bool:
    """numpy waits without end for the lock of a generator that another thread is using."""
    if inert.is_a(generator, random.Random):
        return True
    lock = getattr(getattr(generator, "_bit_generator", generator), "lock", None)
    if lock is not None:
        if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            return False
        lock.release()
    return True


def reseed(generators: Iterable[object]) -> None:
    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    for generator in generators:
        if reseeder := _reseeder(type(generator)):
            with contextlib.suppress(BaseException):  # One odd subclass must not cost the rest.
                if _comes_free(generator, deadline):
                    reseeder(generator)


class Unseeded:
    """Tells the generators that preloads seed from the system from those that they give a seed."""

    def __init__(self, spies: Spies) -> None:
        self._entropies: list[int] = []
        self._is_unseeded: dict[int, bool] = {}
        spies.watch(secrets, "randbits", lambda bits, *_: self._entropies.append(bits))
        spies.watch(random.Random, "seed", self._on_seed)

    def _on_seed(self, _: object, generator: object, seed: object = None, *rest: object) -> None:
        self._is_unseeded[id(generator)] = seed is None

    def find(self) -> list[object]:
        return [generator for generator in find() if self._has_no_seed(generator)]

    def _has_no_seed(self, generator: object) -> bool:
        if isinstance(generator, random.Random):
            return self._is_unseeded.get(id(generator), True)
        entropy = getattr(getattr(generator, "_seed_seq", None), "entropy", None)
        return type(entropy) is int and entropy in self._entropies
