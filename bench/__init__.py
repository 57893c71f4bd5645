"""Runs Dhara and Apache Kafka in turn under the same load: `python3 -m bench`."""
