"""Runs librdkafka's own test suite against Apache Kafka and against Dhara, and compares them."""
