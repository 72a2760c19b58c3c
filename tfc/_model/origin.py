"""Which model a `Model` or a `Signature` stands for, and the load that runs it.

A copy is the path, tags, config and fingerprint of its original. The copies that a process
unpickles share a load, so that a worker loads once, but only while none of them changes its state.
"""

import collections
import functools
import gc
import os
import pickle
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfc import errors
from tfc._capi import system
from tfc._formats.description import Description, SignatureSpec, Stored, read
from tfc._formats.location import Fingerprint, Stamp
from tfc._formats.locks import ProcessLock
from tfc._formats.model_files import StrPath
from tfc._model.loading import missing_values_error, open_session
from tfc._optimize import RECORD_FILE
from tfc._runtime.session import Config, Session
from tfc._runtime.session.core import SessionCore, ends_of, specs_of
from tfc._runtime.session.ledger import Ledger, RunKind, run_kind
from tfc._runtime.session.session import session_of
from tfc._runtime.signature import Runner

if TYPE_CHECKING:
    from tfc._model.objects.program import Program

MOST_KEPT_UNUSED = 3
"""The models unpickled last stay loaded between a worker's tasks, though nothing holds them."""


class Loaded(NamedTuple):
    description: Description
    core: SessionCore
    session: Session
    runners: dict[str, Runner]


class Identity(NamedTuple):
    """All that decides the answers of a model that has just been loaded."""

    path: Path
    tags: tuple[str, ...]
    config: Config
    fingerprint: Fingerprint | None
    """None only from a pickle of format 1, until the copy is first used."""

    def pickled(self) -> tuple[Any, ...]:
        return str(self.path), self.tags, self.config, self.fingerprint and tuple(self.fingerprint)


class Origin:
    """One model, original or copy, under a `Model` and its signatures. It loads on first use."""

    def __init__(self, identity: Identity, *, may_share: bool = False) -> None:
        self.identity, self._may_share = identity, may_share
        self.lock = ProcessLock()
        self._load: _Load | None = None
        self._attributes: list[str] | None = None
        self._last_change: str | None = None

    @classmethod
    def of(cls, stored: Stored, config: Config, *, lazy: bool) -> "Origin":
        description = stored.description
        stamp, fingerprint = description.files.stamp(), description.files.fingerprint()
        origin = cls(Identity(description.path, description.tags, config, fingerprint))
        if not lazy:
            origin._load = _Load(_open_unchanged(stored, config, stamp), origin)
        return origin

    @classmethod
    def unpickled(cls, format_number: int, *fields: Any) -> tuple["Origin", tuple[Any, ...]]:
        """Return the origin that `fields` start with, and the rest of them."""
        path, tags, config, *rest = fields
        digests = rest.pop(0) if format_number > 1 else None
        identity = Identity(Path(path), tags, config, digests and Fingerprint(*digests))
        return cls(identity, may_share=True), tuple(rest)

    def identity_for_copy(self) -> Identity:
        """Return the identity, or raise if a copy that had it would answer differently."""
        load = self._load
        if change := load.loaded.core.ledger.change() if load else self._last_change:
            raise pickle.PicklingError(
                f"cannot copy or pickle the model {self.identity.path}: it has run {change}, so "
                "its state may have changed, and a copy would start from its files. Save it first "
                "with model.save(folder), and use tfc.load(folder)."
            )
        return self.identity

    def load(self) -> Loaded:
        return self._joined().loaded

    def load_to_change(self) -> Loaded:
        """Return the load, for handing out what can change its state."""
        load = self._joined()
        load.users.changer = weakref.ref(self)
        return load.loaded

    def program(self) -> "Program":
        self.load_to_change()
        return self._joined().program()

    def save(self, folder: StrPath, *, overwrite: bool) -> None:
        """A save to the model's own folder makes the new files the ones that copies load."""
        from tfc._runtime.saving.models import save_model

        load, (description, core, _, runners) = self._joined(), self.load()
        load.is_shareable = False
        specs = [runner.spec for runner in runners.values()]
        before = self._fingerprint()
        after = save_model(core, description, before, specs, folder, overwrite)
        if after != before:
            self.identity = self.identity._replace(fingerprint=after)

    def _fingerprint(self) -> Fingerprint:
        """A pickle of format 1 stands for whatever is at its path when it is first used."""
        if (fingerprint := self.identity.fingerprint) is None:
            fingerprint = read(*self.identity[:2]).description.files.fingerprint()
            self.identity = self.identity._replace(fingerprint=fingerprint)
        return fingerprint

    def _joined(self) -> "_Load":
        with self.lock():
            if self._load is None:
                self._fingerprint()
                self._load = _share(self) if self._may_share else _Load(_open(self.identity), self)
            return self._load

    def attributes(self) -> list[str]:
        """Return those of the root, with no load: libraries probe a model that they pass on."""
        from tfc._model.objects.object_graph import root_attributes

        if self._attributes is None:
            load = self._load or _shared.get(self.identity, lambda: None)()
            found = load.loaded if load else read(*self.identity[:2])
            self._attributes = root_attributes(found.description)
        return self._attributes

    def close(self) -> None:
        """Close the session, unless another copy uses it."""
        with self.lock():
            if load := self._load:
                if load.leave(self):
                    _forget(load)
                self._load, self._last_change = None, load.loaded.core.ledger.change()


class _Users:
    """The origins on one load. It holds nothing of the load, which it would keep in a cycle."""

    def __init__(self) -> None:
        # Not a WeakSet: its callback is Python code, in which an interrupt would be lost.
        self.origins: set[weakref.ref[Origin]] = set()
        self.changer: weakref.ref[Origin] | None = None
        """The last to hand out a variable, a function or the session, which may outlive it."""

    def add(self, origin: Origin) -> None:
        self.origins.add(weakref.ref(origin, self.origins.discard))

    def _have_bystander(self) -> bool:
        changer = self.changer and self.changer()
        return any(origin() not in (None, changer) for origin in self.origins.copy())

    def refuse_shared_change(self, ledger: Ledger, run: RunKind) -> None:
        if not self._have_bystander() or not (change := ledger.change_by(run)):
            return
        gc.collect()  # The others may be garbage.
        if self._have_bystander():
            raise errors.FailedPreconditionError(
                f"cannot run {change} in an unpickled model, since other unpickled copies in this "
                "process share its state. copy.copy(model) gives one with a state of its own."
            )


class _Load:
    def __init__(self, loaded: Loaded, first: Origin) -> None:
        self.loaded, self.users = loaded, _Users()
        self._program: Program | None = None
        self.is_shareable = True
        self._lock = loaded.core.ledger.lock
        self.users.add(first)
        self.users.changer = weakref.ref(first)

    def admit(self, origin: Origin) -> bool:
        """Add `origin` as a user, if the state is as it was loaded and no signature will mix it."""
        core = self.loaded.core
        with self._lock():
            if not self.is_shareable or core.raw.closed or core.ledger.change():
                return False
            if self._signatures_change:
                if self.users.origins:
                    return False
                self.users.changer = weakref.ref(origin)
            self.users.add(origin)
            return True

    @functools.cached_property
    def _signatures_change(self) -> bool:
        core = self.loaded.core
        specs = (runner.spec for runner in self.loaded.runners.values() if runner.core is core)
        outputs = (item for spec in specs for item in spec.outputs.values())
        return bool(core.ledger.change_by(run_kind((), ends_of(core.graph, outputs))))

    def leave(self, origin: Origin) -> bool:
        """Take `origin` off the load. If it was the last, close the load and return True."""
        with self._lock():
            self.users.origins.discard(weakref.ref(origin))
            if self.users.origins:
                return False
            self.is_shareable = False
        for core in {self.loaded.core, *(runner.core for runner in self.loaded.runners.values())}:
            core.close()
        system.trim()
        return True

    def program(self) -> "Program":
        from tfc._model.objects.program import Program

        with self._lock():
            self._program = self._program or Program(self.loaded.core, self.loaded.description)
            return self._program


def _open(identity: Identity) -> Loaded:
    """Load the model at the path, if it is still the one that `identity` means."""
    stored = read(identity.path, identity.tags)
    files = stored.description.files
    stamp = files.stamp()
    if identity.fingerprint and (parts := identity.fingerprint.difference(files.fingerprint())):
        if parts == ["weights"] and not files.weights:
            raise missing_values_error(stored.description)
        raise errors.FailedPreconditionError(
            f"{identity.path} is not the model that was first loaded from there: it differs in its "
            f"{' and '.join(parts)}. Put that model back, or use tfc.load for the new one."
        )
    return _open_unchanged(stored, identity.config, stamp)


def _open_unchanged(stored: Stored, config: Config, stamp: Stamp) -> Loaded:
    """`stamp` is that of the files as they were fingerprinted."""
    description, loaded = stored.description, _open_stored(stored, config)
    if not description.stamp <= stamp == description.files.stamp():
        loaded.core.close()
        raise errors.FailedPreconditionError(
            f"the files of {description.path} changed while they were loaded; load it again"
        )
    return loaded


def _open_stored(stored: Stored, config: Config) -> Loaded:
    description, core = stored.description, open_session(stored, config)
    specs = description.signatures
    if description.format != "saved_model":
        specs = {name: _completed(core, spec) for name, spec in specs.items()}
    runners = {name: Runner(core, spec) for name, spec in specs.items()}
    if (record := description.path / RECORD_FILE).exists():
        from tfc._optimize.storing import saved_runners

        runners = saved_runners(record, core, runners)
    core.ledger.clear()
    return Loaded(description, core, session_of(core), runners)


def _completed(core: SessionCore, spec: SignatureSpec) -> SignatureSpec:
    """Give a guessed signature the dtypes and shapes that the library has inferred."""
    return SignatureSpec(
        spec.name, specs_of(core.graph, [*spec.inputs]), specs_of(core.graph, [*spec.outputs])
    )


_shared: dict[Identity, weakref.ref[_Load]] = {}
_recent: collections.OrderedDict[tuple[object, ...], _Load] = collections.OrderedDict()
_opening: weakref.WeakValueDictionary[Identity, ProcessLock] = weakref.WeakValueDictionary()
_lock = ProcessLock()


def _forget(load: _Load) -> None:
    """The graph of a closed load may still hold all the weights."""
    with _lock():
        for key in [key for key in _recent if _recent[key] is load]:
            del _recent[key]


def _share(origin: Origin) -> _Load:
    """Return a load that other copies have made, or else a new one that later copies may join."""
    identity = origin.identity
    with _lock():
        lock = _opening.setdefault(identity, ProcessLock())
    with lock():
        load = _shared.get(identity, lambda: None)()
        if not (load and load.admit(origin)):
            load = _Load(_open(identity), origin)
            load.loaded.core.ledger.guards.append(load.users.refuse_shared_change)
            _shared[identity] = weakref.ref(load, functools.partial(_shared.pop, identity))
    with _lock():
        _recent[key := identity[:3]] = load
        _recent.move_to_end(key)
        if len(_recent) > MOST_KEPT_UNUSED:
            _recent.popitem(last=False)
    return load


class OptimizedOrigin:
    """All the copies that a process unpickles share one, which opens on first use."""

    def __init__(self, open_runner: Callable[[], Runner], token: str = "") -> None:
        self._open_runner, self._token = open_runner, token or os.urandom(16).hex()
        self._runner: Runner | None = None
        self._lock = ProcessLock()

    def runner(self) -> Runner:
        with self._lock():
            runner = self._runner = self._runner or self._open_runner()
            self._open_runner = lambda: runner  # What it was opened from may be large.
            return runner

    def pickled(self) -> tuple[str, tuple[Any, ...]]:
        """Return the arguments of `shared`."""
        from tfc._optimize.storing import pickled

        return self._token, pickled(self.runner())

    @classmethod
    def shared(cls, token: str, fields: tuple[Any, ...]) -> "OptimizedOrigin":
        from tfc._optimize.storing import unpickled

        origin = _shared_optimized.setdefault(
            token, cls(functools.partial(unpickled, *fields), token)
        )
        _recent_optimized.append(origin)
        return origin


_shared_optimized: weakref.WeakValueDictionary[str, OptimizedOrigin] = weakref.WeakValueDictionary()
_recent_optimized: collections.deque[OptimizedOrigin] = collections.deque(maxlen=MOST_KEPT_UNUSED)
