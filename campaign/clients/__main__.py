"""Runs one client: `python -m campaign.clients KIND VARIANT NAME BOOTSTRAP SEED`."""

import faulthandler
import signal
import sys
from random import Random

from . import copier, member, reader, writer
from .session import Session

KINDS = {"writer": writer.run, "copier": copier.run, "member": member.run, "reader": reader.run}

# After a stall, the campaign asks each client where it stands.
faulthandler.register(signal.SIGUSR1)
kind, variant, name, bootstrap, seed = sys.argv[1:]
KINDS[kind](Session(name, bootstrap, Random(f"{seed} {name}")), variant)
