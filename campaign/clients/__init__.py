"""The clients, on librdkafka. Each is a process that prints its events until its input ends."""
