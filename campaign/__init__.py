"""The fault campaign: real nodes and clients under seeded faults, and a checker of the history."""
