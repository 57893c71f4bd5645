"""Runs Kafka's command-line tools, by class name."""

from . import programs
from .broker import Broker
from .process import run


def run_tool(broker: Broker, tool: str, *arguments: object, stdin: str = "") -> str:
    """`tool` is a class, and then any subcommand that must precede `--bootstrap-server`."""
    command = (*programs.jvm(), *f"org.apache.kafka.tools.{tool}".split())
    return run(*command, "--bootstrap-server", broker.address, *arguments, stdin=stdin)


def create_topic(
    broker: Broker, topic: str, *, partitions: int = 1, config: dict[str, str] | None = None
) -> str:
    settings = [f"--config={name}={value}" for name, value in (config or {}).items()]
    return run_tool(
        broker, "TopicCommand", "--create", "--topic", topic, "--partitions", partitions, *settings
    )
