"""The command that a report ends on."""

import shlex

from whyoom.core.capture.events import Header


def fix(header: Header) -> str | None:
    if not header.argv:
        return None
    options = [word for word in header.options if word != "--allow-writes"]
    if header.source == "record":
        card = header.cards[0] if header.cards else None
        options = [*(["--gpu", card.id] if card and card.id else []), *options]
    command = shlex.join(["whyoom", "fix", *options, *header.argv])
    return command if command.isprintable() else None
