"""`python -m aosr` runs the `aosr` command."""

import sys

from aosr.cli import main

sys.exit(main.main())
