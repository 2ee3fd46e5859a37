"""Profile intervals: where the objective, minimised over all else, has first risen enough."""
