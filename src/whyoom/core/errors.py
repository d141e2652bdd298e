"""The one error that whyoom raises for a wrong call or unreadable input."""

INTERRUPTED = 130  # the exit status after Ctrl-C


class WhyoomError(Exception):
    """Its text names the cause and the next step. The command line prints it and exits 2."""
