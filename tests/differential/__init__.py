"""Sends the same seeded requests to Dhara and to Apache Kafka, and compares the replies.

A request or a reply is a dictionary with the field names of Kafka's schemas. The `scenes` make
valid requests, `mutation` spoils copies of them, an `episode` sends both, and `comparison` finds
the differences, of which `known` lists those that the manual explains.
"""
