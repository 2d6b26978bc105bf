"""Convex sets that a learner can play in. `kappastar.online` exports them."""
