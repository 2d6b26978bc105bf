"""`choose`: the metric with the least expected time, by forecasts that short trials correct."""
