"""`python -m fitd`."""

from fitd.cli import main

main()
