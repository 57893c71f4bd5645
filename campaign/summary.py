"""A verdict in words: what was done to the cluster, what it was trusted with, and what is wrong."""

from collections import Counter
from statistics import median

from .checker import Verdict, flatness
from .checker.facts import Facts
from .checker.logs import missing_from
from .history import Acknowledged, Began, Commit, Read, Recovered, Struck

FINDINGS_SHOWN = 5


def summarize(verdict: Verdict) -> str:
    facts = verdict.facts
    parts = [_faults(facts), _work(facts), _trends(facts), _findings(verdict)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _faults(facts: Facts) -> list[str]:
    struck = Counter(it.fault for it in facts.all(Struck))
    effective = Counter(fault for it in facts.all(Recovered) for fault in it.effective)
    rows = [f"{fault:<16}{struck[fault]:>6}{effective[fault]:>13}" for fault in sorted(struck)]
    return [f"{'FAULT':<16}STRUCK  TOOK EFFECT", *rows]


def _work(facts: Facts) -> list[str]:
    aborted = sum(step == "aborted" for _, step in facts.steps)
    commits = sum(commit.is_acknowledged for commit in facts.all(Commit))
    reads = facts.all(Read)
    compacted = {
        sent.record
        for read in reads
        if read.is_whole
        for _, sent in missing_from(facts, read)
        if sent.key is not None and facts.counts(sent)
    }
    lines = [
        f"{len(facts.all(Acknowledged))} records acknowledged, {len(compacted)} compacted away, "
        f"{sum(len(read.records) for read in reads)} read",
        f"{len(facts.committed)} transactions committed, {aborted} aborted, "
        f"{commits} offsets committed",
    ]
    if recoveries := facts.all(Recovered):
        took_s = [it.took_s for it in recoveries]
        span_s = recoveries[-1].at - min(it.at for it in facts.all(Began) or recoveries)
        lines.append(
            f"{len(took_s)} recoveries in {span_s:.0f} s: "
            f"median {median(took_s):.1f} s, longest {max(took_s):.1f} s"
        )
    return lines


def _trends(facts: Facts) -> list[str]:
    is_soak = any(began.is_soak for began in facts.all(Began))
    rows = [
        f"{it.node:<6}{it.measure:<12}{it.middle:>13.1f}{it.last:>12.1f}"
        for it in (flatness.trends(facts) if is_soak else [])
    ]
    return rows and ["NODE  MEDIAN OF    SECOND THIRD  LAST THIRD", *rows]


def _findings(verdict: Verdict) -> list[str]:
    lines = []
    for kind, count in Counter(it.kind for it in verdict.findings).items():
        texts = [it.text for it in verdict.findings if it.kind == kind]
        lines += [f"FAILED: {kind} ({count})", *(f"  {text}" for text in texts[:FINDINGS_SHOWN])]
    return lines or ["PASSED"]
