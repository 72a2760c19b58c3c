"""Every op of the loaded libtensorflow, run at once: ``tfc.ops.MatMul(a, b, transpose_b=True)``.

Names and arguments are those of ``tf.raw_ops``. Type and count attributes are inferred, and plain
Python values take the dtype that the other inputs imply. Results are `tfc.EagerTensor`.
"""

import typing as _typing


def __getattr__(name: str) -> _typing.Callable[..., _typing.Any]:
    from tfc._runtime.eager import eager_op

    function = globals()[name] = eager_op(name)
    return function


class _PlacedOps:
    def __init__(self, device: str) -> None:
        self._device = device

    def __getattr__(self, name: str) -> _typing.Callable[..., _typing.Any]:
        from tfc._runtime.eager import eager_op

        if name.startswith("_"):
            raise AttributeError(name)
        return eager_op(name, self._device)

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        return on, (self._device,)

    def __dir__(self) -> list[str]:
        return __dir__()


def on(device: str) -> _PlacedOps:
    """Return the same ops, to run on `device` if it can: ``tfc.ops.on("CPU:0").MatMul(a, b)``."""
    from tfc._runtime.ops.call import device_name

    return _PlacedOps(device_name(device))


def __dir__() -> list[str]:
    from tfc._runtime.ops.registry import op_names

    return op_names()
