"""`python -m mandated`."""

import sys

from mandated.cli.main import main

sys.exit(main())
