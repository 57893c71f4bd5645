//! CPU topology, pinning profiles and host checks.
