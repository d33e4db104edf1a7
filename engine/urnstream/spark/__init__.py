"""The same engine on Apache Spark, which does the shuffling, scheduling and recovery."""

from importlib.util import find_spec

from urnstream.base.errors import UrnstreamError

if not (find_spec("pyspark") and find_spec("pandas")):
    raise UrnstreamError("Spark needs the spark extra. In a clone, run: pip install '.[spark]'")

from urnstream.spark.frames import forecasts

__all__ = ["forecasts"]
