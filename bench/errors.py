"""The failure that the benchmark reports in words, without a traceback."""


class BenchError(Exception):
    """A run or its preparation failed. The message says why."""
