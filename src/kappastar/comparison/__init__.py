"""`compare`: families and the user's own preconditioners, side by side on one matrix."""
