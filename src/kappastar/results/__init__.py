"""What results share: one bracket, directed rounding, tables and JSON."""
