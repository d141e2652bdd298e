"""Each kind of memory has a colour and a texture, so that a chart reads without colour too."""

from whyoom.report.html.markup import Markup, tag

# Strokes on a tile of 8 by 8. The style sheet has the colours.
_TEXTURES = {
    "activations": "",
    "temporaries": "M0 2h8M0 6h8",
    "batch": "M-1 1l2-2M0 8l8-8M7 9l2-2",
    "gradients": "M2 0v8M6 0v8",
    "resident": "M1.5 2h1M5.5 6h1",
    "workspace": "M0 0l8 8M0 8l8-8",
    "optimizer": "M-1 7l2 2M0 0l8 8M7-1l2 2",
    "weights": "M0 4h8M4 0v8",
    "outside": "M0 2h3M4 6h3",
    "cache": "M-1 1l2-2M0 8l8-8M7 9l2-2",
    "forecast": "M0 6l4-4l4 4",
    "excess": "M0 0l8 8M0 8l8-8",
    "mixed": "",
    "free": "",
}
_OF_LABELS = {
    "tensors": "activations",
    "model state": "weights",
    "optimizer state": "optimizer",
    "resident data": "resident",
    "cuDNN workspace": "workspace",
    "still to grow": "forecast",
    "idle in graph pools": "workspace",
    "other processes": "gradients",
}


def definitions() -> Markup:
    patterns = (
        tag(
            f"pattern.{name}",
            tag("rect", width=8, height=8),
            tag("path", d=strokes) if strokes else None,
            id=f"paint-{name}",
            width=8,
            height=8,
            patternUnits="userSpaceOnUse",
        )
        for name, strokes in _TEXTURES.items()
    )
    backing = tag(
        "filter",
        tag("feFlood"),
        tag("feComposite", **{"in": "SourceGraphic"}),
        id="backing",
        x="-2%",
        width="104%",
        y=0,
        height=1,
    )
    return tag("svg.paints", tag("defs", patterns, backing), aria_hidden="true")


def rect(label: str, width: str, x: str = "0", title: str | None = None) -> Markup:
    """As high as its picture. `label` is a role, or that of a share."""
    paint = label if label in _TEXTURES else _OF_LABELS.get(label, "outside")
    return tag("rect", title and tag("title", title), x=x, width=width, height="100%", fill=f"url(#paint-{paint})")
