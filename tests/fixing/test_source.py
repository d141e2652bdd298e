"""Edits keep a file's formatting, and their patch is one that git applies."""

import ast
import json
import subprocess

import pytest

from whyoom.fixing import containers
from whyoom.fixing.job import Job, UnspellableError
from whyoom.fixing.source import Source

SCRIPT = '''"""Naïve."""
import os  # first
def main():
\t# The loop.
\tfor _ in range(2):
\t\tnoté = train("é", size=64)  # kept
\tlog(
\t\t1,  # one
\t)
main()'''
EDITED = '''"""Naïve."""
import os  # first
import whyoom
def main():
\tprepare()
\t# The loop.
\twith quiet():
\t\tfor _ in range(2):
\t\t\tnoté = train("é", size=8, fused=True)  # kept
\tlog(
\t\t1,  # one
\t\tlevel=2,
\t)
main(again=True)'''


@pytest.mark.parametrize(
    ("name", "newline", "mark"), [("a.py", "\n", ""), ("my job/ü.py", "\r\n", "\ufeff"), ('say "a".py', "\n", "")]
)
def test_a_patch_applies_and_changes_nothing_else(tmp_path, name, newline, mark):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    folder = tmp_path / "below the top"
    path = folder / name
    path.parent.mkdir(parents=True)
    path.write_bytes((mark + SCRIPT.replace("\n", newline)).encode())
    job = Job((name,), str(folder))
    source = Source(str(path), job.text(str(path)))
    (loop,), (train,) = source.every(ast.For), source.calls("train")
    spelling = source.importing("whyoom") * 2 + source.importing("os") + source.insert_before(loop, "prepare()")
    spelling += source.put_under(loop, "with quiet():") + source.with_keyword(train, "size", "8")
    spelling += source.with_keyword(train, "fused", "True") + source.with_keyword(source.calls("log")[0], "level", "2")
    spelling += source.with_keyword(source.calls("main")[0], "again", "True")
    subprocess.run(["git", "apply"], cwd=folder, input=job.after(spelling).diff().encode(), check=True)
    assert path.read_bytes().decode() == mark + EDITED.replace("\n", newline)


@pytest.mark.parametrize("text", ["a(); b()\n", "if x: b()\n", "b('''one\ntwo''')\n"])
def test_what_cannot_be_indented(text):
    source = Source("a.py", text)
    with pytest.raises(UnspellableError):
        source.put_under(source.statement_of(source.calls("b")[0]), "with c:")


@pytest.mark.parametrize(
    "call", ["f((1))", "f(1,)", "f(a=(1 + 2))", "f(*rest, **more)", "f(\n  1 # (one)\n)", "f((1, 2))"]
)
def test_a_keyword_joins_the_call(call):
    source = Source("a.py", call)
    edited = Job((), ".", files={"a.py": call}).after(source.with_keyword(source.calls("f")[0], "new", "3"))
    before, after = source.calls("f")[0], Source("a.py", edited.files["a.py"]).calls("f")[0]
    assert ast.unparse(after.keywords.pop()) == "new=3" and ast.unparse(after) == ast.unparse(before)


@pytest.mark.parametrize("indent", [1, None])
def test_a_cell_of_a_notebook(tmp_path, indent):
    def notebook(*last):
        sources = (["f(1)"], 'print("source": 1)', ["f(1)"], ["%matplotlib inline\n", *last])
        cells = [{"cell_type": "code", "source": source} for source in sources]
        return json.dumps({"cells": cells}, indent=indent, ensure_ascii=False)

    path = tmp_path / "a.ipynb"
    path.write_text(notebook("f('é')"), "utf-8")
    job = Job((), str(tmp_path))
    source = Source(f"{path}:cell 4", job.text(f"{path}:cell 4"))
    edited = job.after(source.put_under(source.tree.body[0], "with g():"))
    assert edited.files == {str(path): notebook("with g():\n", "    f('é')")}


@pytest.mark.parametrize(
    "use",
    [
        "torch.cat(kept).softmax(1)",
        "torch.cat(kept, 1).argmax(1)",
        "torch.cat(kept).argmax()",
        "torch.cat(kept).argmax(1, keepdim=True)",
        "torch.stack(kept).argmax(1)",
        "torch.cat(kept).argmax(1), kept[0]",
        "a = torch.cat(kept)\na.argmax(1), a.max()",
        "a = torch.cat(kept)\nif b:\n    a = a.argmax(1)\nprint(a)",
        "self.a = torch.cat(kept)",
    ],
)
def test_scores_with_another_use_are_kept_whole(use):
    source = Source("job.py", f"kept = []\nkept.append(x)\n{use}\n")
    with pytest.raises(UnspellableError):
        containers.argmaxes(source, containers.only_joined(source, "kept", source.calls("append")[0].args[0]))
