"""Seeing inside a network: traces, gradient checks, snapshots and findings."""
