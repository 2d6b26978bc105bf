"""The questions that users ask: best, condition, reach and compare."""
