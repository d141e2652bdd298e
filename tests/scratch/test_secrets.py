import shlex

import pytest
from support import simulate, whyoom

from whyoom.core import secrets


@pytest.mark.parametrize(
    "command",
    [
        "a.py --hf-token {} --lr 1",
        "a.py --api_key={}",
        "a.py +db.password={} wandb.apiKey={}",
        "env AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={} python",
        "--set env:HF_TOKEN={} --set arg:--token={}",
        "bash -c 'HF_TOKEN={} python a.py --client-secret {} --lr 1'",
        "a.py --storage postgresql://me:{}@localhost/db",
        "a.py --max-new-tokens 5 --tokenizer gpt2 --key-dim 8 --use-token --keypoints 17 key",
    ],
)
def test_commands(command):
    assert secrets.in_words(shlex.split(command.replace("{}", "s3c"))) == shlex.split(command.replace("{}", "<masked>"))


@pytest.mark.slow
def test_nothing_that_is_written_has_them(tmp_path):
    flag, variable, literal = "hf_Flag1234567", "Variable/1234567", "hf_Literal1234567890"
    script = f"""
        import os, sys, torch
        weights = torch.empty(2**33, device="cuda"); login = dict(token="{literal}")
        raise ValueError(sys.argv[2] + os.environ["WANDB_API_KEY"])
    """
    outputs = ("-o", "run.whyoom", "--html", "page.html")
    run = simulate(tmp_path, script, "--gpu", "t4", *outputs, args=["--token", flag], env={"WANDB_API_KEY": variable})
    written = [run.stdout, str(run.json), whyoom("explain", "run.whyoom", cwd=tmp_path).stdout]
    written += [(tmp_path / name).read_text() for name in outputs[1::2]]
    assert not [secret for secret in (flag, variable, literal) for text in written if secret in text]
    assert "--token '<masked>'" in run.json["next_command"] and secrets.NOTE in run.json["notes"]
