"""Scoring on Spark. Nothing else imports pyspark."""

from importlib.util import find_spec

if find_spec("pyspark") is None:
    raise ModuleNotFoundError(
        "tfc.spark needs pyspark, which comes with the extra [spark]: "
        "pip install 'tensorflow-cffi[spark]'",
        name="pyspark",
    )
