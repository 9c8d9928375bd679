"""Real coding agents, run under their presets against a mock of their model."""
