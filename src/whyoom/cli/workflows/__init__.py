"""Whole tasks, from options to a report: the Python interface, which the command line calls."""
