"""What the tests stand on: the broker, its files and hosts, and one interface to every client."""
