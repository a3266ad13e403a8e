"""What the rest needs of the machine: the compiler, files, signals, systemd, HTTP. No packets."""
