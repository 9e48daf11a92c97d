"""Our aerial model: a centre-point detector of oriented boxes."""
