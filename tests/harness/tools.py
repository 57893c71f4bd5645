"""Runs Kafka's command-line tools, by class name."""

import json
import re
import shlex
from tempfile import NamedTemporaryFile

from . import programs
from .broker import Broker
from .process import CommandError, run
from .resident import Resident

# These finish their work only as the process ends.
_NEED_A_PROCESS = ("ConsoleProducer", "consumer.ConsoleConsumer")
_JVM = Resident(programs.java_tools)


def tool_words(broker: Broker, tool: str, *arguments: object) -> list[str]:
    """`tool` is a class, and then any subcommand that must precede `--bootstrap-server`."""
    words = f"org.apache.kafka.tools.{tool}".split()
    return [*words, "--bootstrap-server", broker.address, *map(str, arguments)]


def run_tool(broker: Broker, tool: str, *arguments: object, stdin: str = "") -> str:
    """Returns the standard output of a tool that ended with status 0."""
    words = tool_words(broker, tool, *arguments)
    if tool in _NEED_A_PROCESS:
        return run(*programs.jvm(), *words, stdin=stdin)
    return run_class(*words, stdin=stdin)


def run_class(*command: object, stdin: str = "") -> str:
    """As `run`, for a class and its arguments, in the JVM that all tests share."""
    words = [*map(str, command)]
    done = _JVM.ask({"words": words, "stdin": stdin})
    if done["status"] != 0:
        output = done["stdout"] + done["stderr"]
        raise CommandError(f"{shlex.join(words)}\nended with status {done['status']}:\n{output}")
    return done["stdout"]


def create_topic(
    broker: Broker, topic: str, *, partitions: int = 1, config: dict[str, str] | None = None
) -> str:
    settings = [f"--config={name}={value}" for name, value in (config or {}).items()]
    return run_tool(
        broker, "TopicCommand", "--create", "--topic", topic, "--partitions", partitions, *settings
    )


def describe_configs(broker: Broker, *arguments: object) -> dict[str, str]:
    output = run_tool(broker, "ConfigCommand", "--describe", *arguments)
    return dict(re.findall(r"^  ([\w.]+)=(\S*) sensitive=false ", output, re.MULTILINE))


def get_offsets(broker: Broker, *arguments: object) -> list[str]:
    return run_tool(broker, "GetOffsetShell", *arguments).splitlines()


def log_sizes(broker: Broker, *arguments: object) -> dict[int, dict[str, int]]:
    """The bytes of each replica on each node, as `kafka-log-dirs` gives them."""
    output = run_tool(broker, "LogDirsCommand", "--describe", *arguments)
    sizes = {}
    for node in json.loads(output.splitlines()[-1])["brokers"]:
        [folder] = node["logDirs"]
        assert folder["error"] is None, output
        sizes[node["broker"]] = {p["partition"]: p["size"] for p in folder["partitions"]}
    return sizes


def delete_records(broker: Broker, *starts: tuple[str, int, int]) -> dict[str, str]:
    """Takes topics, partitions and offsets. Gives what the tool says of each partition."""
    partitions = [dict(zip(("topic", "partition", "offset"), s, strict=True)) for s in starts]
    with NamedTemporaryFile("w", prefix="dhara-test-") as file:
        json.dump({"version": 1, "partitions": partitions}, file)
        file.flush()
        output = run_tool(broker, "DeleteRecordsCommand", "--offset-json-file", file.name)
    return dict(re.findall(r"^partition: (\S+)\t(.*)", output, re.MULTILINE))
