"""What the tests stand on: the broker, its files, and one interface to every client."""
