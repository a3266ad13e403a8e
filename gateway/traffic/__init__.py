"""Traffic to offer a scheduler: models of it, and a generator of real packets."""
