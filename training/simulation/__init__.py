"""Many schedulers at once, fed with generated traffic."""
