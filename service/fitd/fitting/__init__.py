"""Models, losses and penalties, reduced to the problem forms that the solvers know."""
