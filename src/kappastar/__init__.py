"""The best structured preconditioner of an SPD matrix, with a proof that none does better."""
