"""Real traffic to try a gateway on: the load generator, and the demo that is built from it."""
