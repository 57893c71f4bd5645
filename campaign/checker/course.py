"""The campaign ran to its end, each fault took effect, and the cluster came back every time."""

from collections.abc import Iterator

from campaign.history import Broke, Finished, Recovered, Stalled, Struck

from .facts import Facts, Finding


def check(facts: Facts) -> Iterator[Finding]:
    for stall in facts.all(Stalled):
        yield Finding("no recovery", f"waited in vain for {stall.awaited}")
    for failure in facts.all(Broke):
        yield Finding("failure", f"{failure.who}: {failure.how}")
    if not facts.all(Finished):
        yield Finding("unfinished", "the campaign ended before its last reading")
        return
    effective = {fault for it in facts.all(Recovered) for fault in it.effective}
    for fault in sorted({it.fault for it in facts.all(Struck)} - effective):
        yield Finding("no effect", f"{fault} was never seen to take effect")
