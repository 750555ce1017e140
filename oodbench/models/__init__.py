"""The networks. `registry` describes one without importing torch."""
