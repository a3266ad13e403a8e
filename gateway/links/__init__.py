"""Link sources: where each slot's capacity comes from."""
