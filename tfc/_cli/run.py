"""``tfc run``."""

import argparse
from collections.abc import Callable, Mapping
from typing import Any

from tfc._cli.input_options import read_inputs
from tfc._cli.rows import run_rows
from tfc._cli.running import open_model, open_runner
from tfc._data import json_results
from tfc._data.files import npz
from tfc._data.files.destination import Destination
from tfc._formats.dtypes import Kind, kind_of


def main(args: argparse.Namespace) -> None:
    if args.function is not None:
        from tfc._cli import functions

        with open_model(args) as model:
            _run_once(lambda: functions.call(model, args.function, args.input), args)
        return
    with open_runner(args) as runner:
        for name, spec in runner.outputs.items():
            if spec.dtype and kind_of(spec.dtype) is Kind.OPAQUE:
                raise ValueError(
                    f"the output {name!r} is a {spec.dtype}, which has no value outside "
                    "TensorFlow; choose others with --fetch"
                )
        inputs = read_inputs(args.input, runner)
        if args.rows is None:
            _run_once(lambda: runner.run(inputs), args)
        else:
            run_rows(runner, inputs, args)


def _run_once(run: Callable[[], Mapping[str, Any]], args: argparse.Namespace) -> None:
    with (output := Destination(args.output)).file() as file:
        results = run()
        if output.suffix == ".npz":
            npz.write_npz(file, results)
        else:
            file.write(json_results.whole(results))
