"""Imports wgpu, which by itself fails in a program that has touched its logger, as to silence it."""

import logging
import sys
from importlib import import_module

from .header import import_library


def import_wgpu() -> None:
    """wgpu insists on making the logger, in a class of its own. The program's then becomes the same one."""
    loggers = logging.Logger.manager.loggerDict
    theirs = loggers.get("wgpu")
    if "wgpu" in sys.modules or not isinstance(theirs, logging.Logger):
        return
    del loggers["wgpu"]
    try:
        own = import_module("wgpu").logger
    finally:
        loggers["wgpu"] = theirs
    level = theirs.level or own.level
    theirs.__class__, own.__dict__ = type(own), theirs.__dict__
    theirs.setLevel(level)


import_wgpu()
import_library()
