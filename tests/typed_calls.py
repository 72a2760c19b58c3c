"""What a type checker sees of a call. mypy checks this file, and nothing runs it."""

from typing import assert_type

import tfc


async def results_are_tensors(model: tfc.Model) -> None:
    signature = model.signatures["predict"]
    assert_type(model(x=[1]), dict[str, tfc.Tensor])
    assert_type(signature(x=[1]), dict[str, tfc.Tensor])
    assert_type(await signature.call_async(x=[1]), dict[str, tfc.Tensor])
    assert_type(next(signature.batches({"x": [1]})), dict[str, tfc.Tensor])
