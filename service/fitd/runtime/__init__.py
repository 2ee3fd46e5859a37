"""What all the code stands on: errors, limits, deadlines, threads and compilation."""
