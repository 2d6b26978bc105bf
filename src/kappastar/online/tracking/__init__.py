"""Following a stream of matrices with a metric. `kappastar.online` exports it."""
