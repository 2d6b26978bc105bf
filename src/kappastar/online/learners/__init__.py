"""The online learners. `kappastar.online` exports them."""
