"""Graphs, weights, schedules, faults, keyed randomness and sockets. Knows nothing of learning."""
