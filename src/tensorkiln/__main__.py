"""`python -m tensorkiln`."""

from tensorkiln.cli import main

raise SystemExit(main())
