"""The subcommands. Each module has `add_arguments(parser)` and `main(arguments) -> int`.

Its docstring is its help. Heavy imports belong inside `main`, so that `--help` stays quick.
"""

COMMANDS = [
    "run",
    "init",
    "check",
    "audit",
    "diff",
    "explain",
    "serve",
    "cache",
    "simulate",
]

RELEASED, BUG, BAD_INPUT, HELD = 0, 1, 2, 3
