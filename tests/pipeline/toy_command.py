"""The `scoreband` command, with the toy study in place of the real ones."""

import sys

import toy
from scoreband.cli import main as cli

toy.install()
sys.exit(cli.main())
