"""What any long-running process here needs: signals, systemd, HTTP, threads. No packets."""
