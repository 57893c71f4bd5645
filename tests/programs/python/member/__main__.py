"""A group's member on a Python library, by the command line in tests/README.md."""

import argparse
import importlib
import logging
import os
import sys
import threading


class Member:
    """The options, the output and the signal to leave."""

    def __init__(self, options):
        self.options = options
        self._listener = threading.Thread(target=os.read, args=(0, 1), daemon=True)
        self._listener.start()

    def is_dismissed(self):
        return not self._listener.is_alive()

    def report(self, *words):
        line = " ".join(map(str, (self.options.name, *words)))
        os.write(sys.stdout.fileno(), f"{line}\n".encode())

    def report_each(self, event, partitions):
        for partition in partitions:
            self.report(event, partition.topic, partition.partition)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("librdkafka", "kafka_python", "aiokafka"))
    for flag in ("--bootstrap", "--group", "--name", "--protocol"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--session-ms", type=int, required=True)
    for flag in ("--topic", "--pattern", "--instance"):
        parser.add_argument(flag)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    importlib.import_module(f"on_{options.library}").read(Member(options))


if __name__ == "__main__":
    main()
