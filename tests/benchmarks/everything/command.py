"""Runs one command in a process that was made for it. It imports no test code, which would count as its memory."""

import os
import resource
import sys
from tempfile import TemporaryFile

from mandated.cli.main import main

_REPORTS_A_FINDING = ("status", "doctor", "test")
"""Their exit status is 1 if something needs a person."""


def _used():
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def _seconds():
    return sum(each.ru_utime + each.ru_stime for each in _used())


def run_command(arguments):
    """Its processor time in seconds, and its peak of memory in megabytes."""
    with TemporaryFile() as errors:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        os.dup2(errors.fileno(), sys.stderr.fileno())
        sys.argv[1:], start = arguments, _seconds()
        status, seconds = main(), _seconds() - start
        errors.seek(0)
        said = errors.read().decode()
    assert status == 0 or (status == 1 and not said and set(arguments) & {*_REPORTS_A_FINDING}), (arguments, said)
    return seconds, max(each.ru_maxrss for each in _used()) / 1024
