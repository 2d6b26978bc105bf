"""`compare_draws`: which kind of mass matrix a sampler should use."""
