"""From a problem to the parameters that minimise its objective."""
