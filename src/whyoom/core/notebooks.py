"""Reads a Jupyter notebook."""

import json


def cells(path: str) -> dict[int, str]:
    """The code cells, by number."""
    with open(path, "rb") as file:
        listed = json.load(file)["cells"]
    code = {number: "".join(cell["source"]) for number, cell in enumerate(listed, 1) if cell["cell_type"] == "code"}
    return {number: text for number, text in code.items() if text.strip()}
