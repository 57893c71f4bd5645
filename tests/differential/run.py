"""Plays seeds, and keeps count of what they have covered."""

from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

from .episode import Episode, PartedError, Tally
from .scenes import SCENES, access
from .servers import INTERNAL_TOPICS, Dhara, Kafka

# These change a cluster's nodes, so with only one there is nothing that they could grant.
_ONLY_REFUSED = {"AddRaftVoter", "RemoveRaftVoter", "UnregisterBroker"}
# They are advertised for old clients' sake, and Kafka's schemas no longer have them.
_NOT_SERVED = {("Produce", version) for version in range(3)}


class Run:
    def __init__(self, kafka: Kafka, dhara: Dhara, transcripts: Path) -> None:
        self._servers, self._transcripts, self._numbers = (kafka, dhara), transcripts, count(1)
        self.served = {(api, it) for api, versions in dhara.served.items() for it in versions}
        self.served -= _NOT_SERVED
        self.total = Tally()
        self.failures: list[str] = []
        self._whole, self._parted = 0, 0
        for server in self._servers:
            server.await_coordinators()

    def play(self, seed: int) -> None:
        """What is sent depends on the seed and on Kafka's replies, and not on earlier seeds."""
        tally = Tally()
        for place, scene in enumerate(SCENES):

            def play(episode: Episode, scene: type = scene) -> None:
                if episode.chance(0.3):
                    access.restrict(episode)
                scene(episode).play()

            self._episode(f"seed-{seed}-{place}-{scene.__name__}", tally, play)
        self.total.add(tally)

    def delete_internal_topics(self) -> None:
        """Nothing can follow this."""
        asked = {"TopicNames": INTERNAL_TOPICS, "TimeoutMs": 60_000}
        self._episode("last", self.total, lambda episode: episode.tell("DeleteTopics", 5, **asked))

    def gaps(self) -> list[str]:
        unsent = sorted(self.served - self.total.sent.keys())
        apis = {api for api, _ in self.served} - _ONLY_REFUSED
        return [
            *(f"{api} v{version} was never sent" for api, version in unsent),
            *(f"{api} never succeeded" for api in sorted(apis) if not self.total.granted[api]),
        ]

    def summary(self) -> str:
        sent, granted = self.total.sent, self.total.granted.total()
        lines = [
            f"{sent.total()} requests, of which both brokers granted {granted} in full,"
            f" to {len({api for api, _ in sent})} APIs at {len(sent)} versions",
            f"{self._whole} episodes ran to their end, and in {self._parted} the brokers parted",
        ]
        lines += [f"{times:8} {case}" for case, times in self.total.known.most_common()]
        return "\n".join(lines)

    def _episode(self, name: str, tally: Tally, play: Callable[[Episode], object]) -> None:
        episode = Episode(*self._servers, next(self._numbers), name, tally)
        with closing(episode):
            try:
                play(episode)
                self._whole += 1
            except PartedError:
                self._parted += 1
        if episode.unexplained:
            transcript = self._transcripts / f"{name}.txt"
            transcript.write_text("\n".join(episode.transcript))
            self.failures.append(f"{episode.unexplained[0]}\n    in {transcript}")
