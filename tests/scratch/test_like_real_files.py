"""The reference is the same code on the real file system."""

from pathlib import Path

import pytest
from scratch_jobs import assert_like_real, under

FILES = {
    "model.pt": "weights",
    "train.log": "old\n",
    "runs/1/events": "one",
    "runs/2/events": "two",
    "helper.py": "x=1",
}


@under("ptrace")
@pytest.mark.slow
def test_random_calls(place):
    start = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import random_file_calls as calls; "
    assert_like_real(place, start + "calls.play(15)", prepare=start + "calls.prepare(15)")


@under()
def test_standard_library(place):
    code = """
        import glob, gzip, io, logging.handlers, os, pathlib, pickle, shutil, socket, tarfile, tempfile, zipfile
        log = logging.getLogger()
        log.addHandler(logging.handlers.RotatingFileHandler("train.log", maxBytes=12, backupCount=2))
        log.error("new"), log.error("newer")
        print([pathlib.Path(name).read_text() for name in sorted(glob.glob("train.log*"))])
        with gzip.open("a.gz", "wt") as file: file.write("zipped")
        print(gzip.open("a.gz").read(), open("a.gz").name)
        with zipfile.ZipFile("a.zip", "w") as file: file.write("model.pt")
        zipfile.ZipFile("a.zip").extractall("runs/1")
        with tarfile.open("a.tar", "w") as file: file.add("runs")
        print(sorted(tarfile.open("a.tar").getnames()))
        for folder in (".", None):
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file: file.write(f"from {folder}")
            shutil.move(file.name, "model.pt")
            print(open("model.pt").read(), os.path.exists(file.name))
            with tempfile.TemporaryFile(dir=folder) as file: print(file.write(b"x"))
        with tempfile.TemporaryDirectory() as folder:
            shutil.move("runs/2", folder)
            print(os.listdir(folder + "/2"))
        shutil.copytree("runs", "copy")
        os.link("helper.py", "hard")
        with io.FileIO("hard", "a") as file: file.write(b"1")
        print(open("helper.py").read(), isinstance(open("hard", "rb", 0), io.FileIO))
        os.chmod("runs/1/events", 0o600), os.utime("runs/1/events", (5, 5))
        print(os.stat("runs/1/events").st_mode, os.path.getmtime("runs/1/events"))
        print(sorted(map(str, pathlib.Path().rglob("*"))), pickle.loads(pickle.dumps(os.remove)) is os.remove)
        for call in (open, os.rmdir, os.listdir, lambda path: os.rename(path, "x")):
            try: call(pathlib.Path("runs/2"))
            except FileNotFoundError as failure: print(failure)
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            os.chdir("copy"), server.bind("socket"), server.listen(), print(client.connect_ex("socket"))
    """
    assert_like_real(place, code, FILES)


@under()
def test_imports_and_python_children(place):
    code = """
        import importlib.util, multiprocessing, os, runpy, subprocess, sys
        import helper
        os.mkdir("made")
        open("made/__init__.py", "w").write("from helper import x")
        open("helper.py", "w").write("x=22")
        print(importlib.reload(helper).x, importlib.import_module("made").x, runpy.run_path("helper.py")["x"])
        open("made/child.py", "w").write("import os; print(os.path.basename(os.getcwd())); os.remove('../model.pt')")
        print(subprocess.check_output([sys.executable, "child.py"], cwd="made"), os.path.exists("model.pt"))
        open("child.py", "w").write("import helper, os; os.rename('runs', 'old'); print(helper.x, os.listdir('old/1'))")
        print(os.listdir("runs/1"), subprocess.check_output([sys.executable, "child.py"]), os.path.exists("runs/1"))
        with multiprocessing.get_context("fork").Manager() as manager: print(manager.list([1]))
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(exec, ["with open('train.log', 'a') as file: file.write('x')"] * 40, chunksize=1)
        print(open("train.log").read())
    """
    assert_like_real(place, code, FILES)


@under()
def test_other_programs(place):
    code = """
        import glob, os, subprocess
        print(os.system("rm -rf runs/1 && mkdir -p out/deep; cp model.pt 'out/a b'; mv train.log out"))
        print(open("model.pt", "w").write("garbage"), subprocess.check_output("cat model.pt | wc -c", shell=True))
        print(subprocess.call(["rm", "helper.py", "missing"]), subprocess.call("rm out/*.log", shell=True))
        print(subprocess.check_output(["cat", "model.pt"]), subprocess.check_output(["cat", "a b"], cwd="out"))
        subprocess.run(["sh", "-c", "touch new; ln -s runs/2 latest; rmdir out/deep"], check=True)
        open("go.sh", "w").write("#!/bin/sh\\necho ran"), os.chmod("go.sh", 0o755)
        open("ffmpeg", "w").write('#!/bin/sh\\necho video > "$3"'), os.chmod("ffmpeg", 0o755)
        print(subprocess.call(["./ffmpeg", "-i", "-", "model.pt"]), open("model.pt").read())
        print(subprocess.call(["./ffmpeg", "-i", "-", "runs/a.mp4"]))
        print(subprocess.check_output("./go.sh"), sorted(glob.glob("**", recursive=True)))
    """
    assert_like_real(place, code, FILES)


def test_shell_scripts(place):
    script = """
        set -e; mkdir -p runs/a; cd runs/a; echo one > log; echo two | tee -a log; basename "$(pwd -P)"
        cd ../..; sed -i s/old/new/ train.log; mv train.log runs/a; cat runs/a/*log; find runs/1 -delete
        tar cf a.tar runs; rm -r runs; tar xf a.tar; find . -type f | sort; made=$(mktemp); rm "$made"
        printf '#!/bin/sh -e\\necho $0 $2' > runs/go; chmod +x runs/go; runs/go a b
        cat <(echo sub); realpath --relative-to . runs/a/../2
    """
    assert_like_real(place, f"import subprocess; subprocess.run(['bash', '-c', {script!r}], check=True)", FILES)


@under()
@pytest.mark.slow
def test_libraries_that_write_in_native_code(place):
    code = """
        import h5py, numpy as np, os, pyarrow as pa, pyarrow.parquet, safetensors.numpy as st, sqlite3
        st.save_file({"w": np.ones(2)}, "model.pt"), print(st.load_file("model.pt"))
        np.memmap("train.log", mode="r+")[0] = 80
        with h5py.File("runs/1/events", "w") as file: file["y"] = [1]
        pa.parquet.write_to_dataset(pa.table({"x": [1], "y": [2]}), "table", ["x"])
        database = sqlite3.connect("runs/a.db")
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1)")
        print(sqlite3.connect("runs/a.db").execute("select * from t").fetchall(), open("train.log").read())
        print(list(h5py.File("runs/1/events")), pa.parquet.read_table("table").to_pydict())
    """
    for name in ("h5py", "pyarrow", "safetensors"):
        pytest.importorskip(name)
    assert_like_real(place, code, FILES)
