"""Low-rank corrections, from the eigenpairs at both ends of the spectrum."""
