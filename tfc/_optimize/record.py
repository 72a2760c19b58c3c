"""The chosen route as JSON, which a saved model and a pickle keep beside the portable graph.

The plan is a list of steps, each with a `name`. A reader leaves out a step that it does not know,
and runs the graph as it is if it does not know the format. Earlier formats are migrated on reading.
"""

import json
import platform
from typing import Any, NamedTuple, Self

from tfc._capi.library import library_info
from tfc._formats import dtypes
from tfc._formats.description import SignatureSpec, TensorSpec
from tfc._formats.description.specs import Group
from tfc._optimize.plan import Plan
from tfc._optimize.report import Report, Trial

FORMAT = 2


def this_platform() -> str:
    """Name where a plan holds. Back ends adapt to a family's processors, but not to a release."""
    return f"libtensorflow {library_info().version} on {platform.system()} {platform.machine()}"


class Record(NamedTuple):
    """All that a stored signature has besides its graph."""

    platform: str
    plan: Plan
    report: Report
    groups: list[dict[str, Any]]
    """With `aliases`, what the original knew of its inputs that a SignatureDef cannot hold."""
    aliases: dict[str, str]

    @classmethod
    def of(cls, plan: Plan, report: Report, spec: SignatureSpec) -> Self:
        return cls(this_platform(), plan, report, [*map(_fields, spec.groups)], dict(spec.aliases))

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        """Return None for a later format, and raise ValueError if the data is damaged."""
        try:
            if (fields := json.loads(data))["format"] == 1:
                fields["plan"] = _steps_of_format_1(fields)
            elif fields["format"] != FORMAT:
                return None
            plan = Plan.from_json(fields["plan"])
            trials = [Trial(**{**t, "seconds": tuple(t["seconds"])}) for t in fields["report"]]
            return cls(
                fields["platform"], plan, Report(trials), fields["groups"], fields["aliases"]
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"a field is missing or of the wrong type: {error}") from None

    def to_json(self) -> bytes:
        fields = {"format": FORMAT, "platform": self.platform, "plan": self.plan.to_json()}
        fields |= {"groups": self.groups, "aliases": self.aliases}
        return json.dumps(fields | {"report": [trial._asdict() for trial in self.report]}).encode()

    def completed(self, spec: SignatureSpec) -> SignatureSpec:
        groups = tuple(_group(fields, spec) for fields in self.groups)
        return spec._replace(groups=groups, aliases=self.aliases)


def _steps_of_format_1(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Format 1 had a key for each kind of step. Its graph was stored with its scales folded."""
    flags = {"onednn": "oneDNN", "by_rows": "row by row"}
    names = [*(name for key, name in flags.items() if fields.get(key)), fields["executor"]]
    compiled = [{"name": "compiled", "shapes": shapes} for shapes in fields["compiled"]]
    return [{"name": name} for name in names if name] + compiled


def _fields(group: Group) -> dict[str, Any]:
    fields: dict[str, Any] = {"members": group.members, "data": sorted(group.data)}
    if whole := group.whole:
        fields |= {"kind": whole.kind, "dtype": str(whole.dtype), "shape": whole.shape}
    return fields


def _group(fields: dict[str, Any], spec: SignatureSpec) -> Group:
    group = Group(tuple(fields["members"]), data=frozenset(fields["data"]))
    if "kind" not in fields:
        return group
    names = tuple(name for key in group.members for name in spec.inputs[key].tensor_names)
    shape = None if fields["shape"] is None else tuple(fields["shape"])
    whole = TensorSpec(dtypes.as_dtype(fields["dtype"]), shape, fields["kind"], names)
    return group._replace(whole=whole)
