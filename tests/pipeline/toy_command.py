"""The `scoreband` command, with the toy study in place of the real ones."""

import sys

import toy
from scoreband.cli import main as cli
from scoreband.flows import studies

studies.load_study = toy.load_study
studies.flow_module = lambda study: toy
sys.exit(cli.main())
