"""The questions that users ask: best, condition and reach."""
