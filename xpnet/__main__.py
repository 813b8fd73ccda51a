"""`python -m xpnet` is the `xpnet` command."""

from xpnet.cli import main

raise SystemExit(main())
