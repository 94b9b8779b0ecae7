"""Drives upstream's runfabtests.sh, one test at a time, and judges what it leaves behind."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


class SetupError(Exception):
    """The run cannot start."""
