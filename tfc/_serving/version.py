"""One version of a model, loaded and warm."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self

import tfc
from tfc._capi import system
from tfc._formats.location import Stamp, stamp_of
from tfc._formats.model_files import saved_model_file
from tfc._formats.suggest import choices
from tfc._model.model import loaded_of
from tfc._model.signature import runner_of
from tfc._runtime.signature.inputs import REFUSALS
from tfc._serving.compatibility import breaking_changes
from tfc._serving.endpoint import Endpoint, log
from tfc._serving.failures import withheld
from tfc._serving.flaws import find_flaws, reads_files
from tfc._serving.folders import Digests
from tfc._serving.metadata import signature_defs
from tfc._serving.settings import Settings
from tfc._serving.warmup import RECORDED_REQUESTS, replay


class Version:
    """Making one blocks. A request counts among `requests` for the length of a `with` block."""

    def __init__(
        self,
        number: int,
        folder: Path,
        stamp: Stamp,
        digests: Digests,
        settings: Settings,
        displaced: Collection["Version"],
    ) -> None:
        """`displaced` are the versions whose clients this one would take over."""
        self.number, self.requests = number, 0
        self._folder, self._stamp, self.digests = folder, stamp, digests
        self.trust_assets(stamp)
        self._endpoints: dict[str, Endpoint] = {}
        self._file_readers: set[Endpoint] = set()
        self._model = model = _load(folder, settings)
        try:
            if not model.signatures:
                raise ValueError("the model has no signatures, so no request could use it")
            description = loaded_of(model).description
            for asset in description.assets.values():
                asset.stat()  # Some are first read by a run, so a load does not miss them.
            for other in displaced:
                if other.number == number:
                    self._check_replaced_whole(other, description.assets.values())
            self._default = description.default_signature
            self._signature_defs = signature_defs(model)
            for name, signature in model.signatures.items():
                is_optimized = settings.optimize and name == self._default
                fast = _optimized(model) if is_optimized else signature
                self._endpoints[name] = Endpoint(signature, fast, settings)
            endpoints = self._endpoints.values() if description.assets else ()
            self._file_readers = {item for item in endpoints if reads_files(item.runner)}
            self._working = self._warm_up(displaced)
        except BaseException:
            self.close()
            raise

    def _check_replaced_whole(self, earlier: "Version", assets: Collection[Path]) -> None:
        """Refuse a copy over `earlier` that stopped midway, as the mixture may well load."""
        files = {
            saved_model_file(self._folder),
            self._folder / "variables/variables.index",
            *assets,
        }
        kept = sorted(mark.file for mark in self._stamp & earlier._stamp if mark.file in files)
        changed = self.digests.items() - earlier.digests.items()
        if kept and any(file in files for file, _ in changed):
            raise tfc.errors.FailedPreconditionError(
                f"the version is half replaced: {kept[0]} is still the earlier model's. "
                "Finish the copy, or touch each file that is meant to stay"
            )

    def _check_clients_of(self, other: "Version") -> None:
        """Refuse to displace `other` if requests that work there would not work alike here."""
        for name in sorted(other._working):
            names = [name, ""] if name == other._default else [name]
            for ours in (self._endpoints.get(key or self._default or "") for key in names):
                theirs = other._endpoints[name]
                changes = breaking_changes(theirs.runner, ours.runner) if ours else ["it is gone"]
                if summary := "; ".join(changes):
                    raise tfc.errors.FailedPreconditionError(
                        f"the signature {name!r} would break the clients of version {other.number}:"
                        f" {summary}. To serve it anyway, add an empty file {RECORDED_REQUESTS}"
                    )

    def _warm_up(self, displaced: Collection["Version"]) -> set[str]:
        """Return the signatures that can run here, or raise if one that matters cannot."""
        recorded = replay(self._folder, self.endpoint)
        if recorded == 0:  # This is how a model's owner says to serve it regardless.
            displaced = ()
        relied_on = {name for other in displaced for name in other._working}
        flaws = find_flaws(self._endpoints, loaded_of(self._model).core, may_run=recorded is None)
        working = self._endpoints.keys() - flaws
        for name, flaw in flaws.items():
            is_vital = recorded is None and (name == self._default or not working)
            if is_vital or name in relied_on:
                raise flaw
            log.warning("%s: %s", self._folder, flaw)
        for other in displaced:
            self._check_clients_of(other)
        return working

    def trust_assets(self, stamp: Stamp) -> None:
        """Note that the files in `stamp` hold what was loaded."""
        assets = self._folder / "assets"
        self._assets = frozenset(mark for mark in stamp if assets in mark.file.parents)

    @contextlib.contextmanager
    def with_own_assets(self, endpoint: Endpoint) -> Iterator[None]:
        """Fail a run that may have read another model's assets, or half of one."""
        trusted = self._assets if endpoint in self._file_readers else None
        yield
        if trusted and trusted != stamp_of(mark.file for mark in trusted):
            raise tfc.errors.UnavailableError("the model's assets are being replaced")

    def endpoint(self, signature: str) -> Endpoint:
        """The empty name means the default signature."""
        if endpoint := self._endpoints.get(signature or self._default or ""):
            return endpoint
        missing = f"signature {signature!r}" if signature else "default signature"
        known = choices(signature, self._endpoints, "signatures")
        raise ValueError(f"the model has no {missing}; {known}")

    def metadata(self, name: str) -> dict[str, Any]:
        return {
            "model_spec": {"name": name, "signature_name": "", "version": str(self.number)},
            "metadata": {"signature_def": {"signature_def": self._signature_defs}},
        }

    def close(self) -> None:
        """Free the model now, whoever still holds this object."""
        self._model.close()
        for endpoint in self._endpoints.values():
            endpoint.close()
        self._endpoints.clear()
        self._file_readers.clear()
        system.trim()

    def __enter__(self) -> Self:
        self.requests += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self.requests -= 1


def _load(folder: Path, settings: Settings) -> tfc.Model:
    try:
        return tfc.load(folder, settings.tags, settings.config)
    except (tfc.errors.InvalidArgumentError, tfc.errors.FailedPreconditionError) as error:
        # These quote what they refuse, such as a line of a vocabulary.
        raise withheld(error, "TensorFlow could not set the model up") from None


def _optimized(model: tfc.Model) -> tfc.Signature:
    """Return the default signature by its fastest route, or as it is."""
    signature = model.default_signature
    try:
        if any(runner_of(other).has_effects for other in model.signatures.values()):
            raise ValueError("the model may change state, which an optimised copy would miss")
        fast = signature.optimize()
    except (*REFUSALS, tfc.errors.Error) as reason:
        log.warning("%s is not optimised: %s", model.path, reason)
        return signature
    log.info("%s is optimised:\n%s", model.path, fast.report)
    return fast
