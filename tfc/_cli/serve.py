"""``tfc serve``."""

import argparse
import logging
from pathlib import Path

import tfc
from tfc import serving

_SETTINGS = ("batch_size", "max_delay", "max_queue", "max_body_bytes", "timeout", "poll_interval")


def main(args: argparse.Namespace) -> None:
    for path in args.op_library:
        tfc.load_op_library(path)
    models = _models(args.folders, args.name)
    app = serving.app(
        models,
        labels=_labels(args.label, list(models)),
        optimize=args.optimize,
        tags=args.tags,
        config=tfc.Config(intra_op_threads=args.threads),
        **{name: value for name in _SETTINGS if (value := getattr(args, name)) is not None},
    )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(serving.__name__).setLevel(logging.INFO)
    serving.run(app, args.host, args.port, stop_timeout=(args.timeout or 0) + 60)


def _models(folders: list[Path], names: list[str]) -> dict[str, Path]:
    if names and len(names) != len(folders):
        raise ValueError("give --name once for each FOLDER, in the same order, or not at all")
    names = names or list(map(_name_of, folders))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two models are called {repeated[0]!r}; tell them apart with --name")
    return dict(zip(names, folders, strict=True))


def _name_of(path: Path) -> str:
    named = path.resolve() if path.name in ("", "..") else path
    return named.stem if named.is_file() else named.name


def _labels(options: list[str], names: list[str]) -> dict[str, dict[str, int]]:
    labels: dict[str, dict[str, int]] = {}
    for option in options:
        target, _, number = option.rpartition("=")
        name, _, label = target.rpartition(":")
        if not (label and number.isdecimal() and (name or len(names) == 1)):
            form = "LABEL=VERSION" if len(names) == 1 else "NAME:LABEL=VERSION"
            raise ValueError(f"--label takes {form}, not {option!r}")
        if labels.setdefault(name or names[0], {}).setdefault(label, int(number)) != int(number):
            raise ValueError(f"the label {target!r} is given two versions")
    return labels
