"""From a source to the sinks, exactly once."""
