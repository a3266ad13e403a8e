"""Packets on ZeroMQ sockets, and their payloads while they wait. None of it schedules."""
