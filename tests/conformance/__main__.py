"""Runs librdkafka's test suite against Apache Kafka and Dhara, and prints where they differ.

The status is 1 if any test passes on Kafka alone. Results are kept for each build of a broker.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.kafka import SetupError
from tests.harness.broker import BINARY
from tests.harness.process import ROOT, CommandError

from . import build, isolation
from .nodes import Dhara, Kafka, NodeError, Product
from .runs import Run
from .setups import PROTOCOLS, SETUPS
from .verdicts import Comparison, Verdict, counts


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    option = parser.add_argument
    work = Path(tempfile.gettempdir()) / "dhara-conformance"
    option("--work", type=Path, default=work, help=f"for the build and the results ({work})")
    option("--dhara", type=Path, default=BINARY, help="the binary (the debug build)")
    option("--setup", action="append", choices=[setup.name for setup in SETUPS])
    option("--protocol", action="append", choices=PROTOCOLS)
    option("--broker", choices=(Kafka.name, Dhara.name), help="run only this, and compare nothing")
    option("--test", action="append", metavar="NUMBER", help="such as 0081")
    option("--jobs", type=int, default=4, help="tests that run at once (4)")
    option("--again", action="store_true", help="forget the kept results of what is chosen")
    # The program passes this to itself, once it has built the suite there and left the network.
    option("--built", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.work = arguments.work.resolve()
    if arguments.work.is_relative_to(ROOT):
        parser.error("--work must be outside the checkout")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if arguments.broker != Kafka.name and not arguments.dhara.is_file():
        parser.error(f"{arguments.dhara} is missing: run `cargo build`")
    return arguments


def planned(arguments: argparse.Namespace) -> list[list[Run]]:
    """For each setup and protocol that is chosen, Kafka's run and then Dhara's."""
    suite = build.Suite(arguments.built)
    products: list[Product] = []
    if arguments.broker != Dhara.name:
        products.append(Kafka())
    if arguments.broker != Kafka.name:
        products.append(Dhara(arguments.dhara, arguments.work))
    plan = []
    for setup in SETUPS:
        cases = setup.cases or suite.cases()
        cases = [case for case in cases if not arguments.test or case[:4] in arguments.test]
        if cases and (not arguments.setup or setup.name in arguments.setup):
            for protocol in arguments.protocol or PROTOCOLS:
                plan.append([Run(suite, product, setup, protocol, cases) for product in products])
    return plan


def report(runs: list[Run]) -> bool:
    """Tells whether Dhara passed all that Kafka did."""
    print(f"\n{runs[0].setup.name}, {runs[0].protocol} protocol")
    for run in runs:
        print(f"  {run.product.name}: {counts(run.verdicts()) or 'no tests'} ({run.folder})")
        for case, reason in run.lucky_cases().items():
            print(f"    {case} passed only when repeated alone: {reason:.200}")
    if len(runs) == 1:
        for name, verdict in runs[0].verdicts().items():
            if verdict is not Verdict.PASSED:
                print(f"  {name}: {verdict}")
        return True
    comparison = Comparison(*(run.verdicts() for run in runs))
    for name, (on_kafka, on_dhara) in comparison.pairs().items():
        if on_kafka is not on_dhara:
            print(f"  DIFFERS {name}: {on_kafka} on Kafka, {on_dhara} on Dhara")
        elif on_kafka is not Verdict.PASSED:
            print(f"  {name}: {on_kafka} on both")
    return not comparison.shortfalls()


def main() -> int:
    arguments = parse_arguments()
    if not arguments.built:
        suite = build.built(arguments.work)
        isolation.restart_isolated("-m", __package__, *sys.argv[1:], f"--built={suite.root}")
    isolation.raise_loopback()
    if not (plan := planned(arguments)):
        sys.exit("no setup that is chosen has such a test")
    for runs in plan:
        for run in runs:
            if arguments.again:
                run.forget()
            run.complete(arguments.jobs)
    outcomes = [report(runs) for runs in plan]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CommandError, NodeError, SetupError) as error:
        sys.exit(str(error))
