"""`python -m kappastar` is the `kappastar` command."""

import sys

from kappastar.cli import main

if __name__ == "__main__":
    sys.exit(main())
