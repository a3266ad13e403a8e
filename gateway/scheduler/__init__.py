"""The core's Python face, which runs a policy against it and reports its results."""
