"""Arrow tables and their files. Only this package imports pyarrow, which is an extra."""

from importlib.util import find_spec

if find_spec("pyarrow") is None:
    raise ModuleNotFoundError(
        "tables need pyarrow, which comes with the extra [tables]: "
        "pip install 'tensorflow-cffi[tables]'",
        name="pyarrow",
    )
