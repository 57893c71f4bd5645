"""What releases have promised, as data, and the tools that record it and hold today's code to it.

`python -m tests.released --help` lists the tools.
"""
