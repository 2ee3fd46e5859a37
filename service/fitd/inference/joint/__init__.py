"""What can be said of a joint fit: each member's view of it, and what holds for them all."""
