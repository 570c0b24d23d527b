"""What real children print and raise. Every secret here is made up."""

import base64
import os
import sys

import pytest

from fusewatch.runner.builds.steps import StepError, run_step
from fusewatch.runner.processes.child import MAX_MESSAGE_CHARS, Child, ChildError
from fusewatch.runner.processes.redaction import LOG_SEARCHED_BYTES, LOG_TAIL_CHARS, redacted, secrets_in
from fusewatch.runner.worker import channel
from support.commands import fusewatch
from support.models import RELU, write_model

SECRET = "Zq7/made+up 9Xv4'Kp2"
EVALUATOR = f"""
import logging, os, runpy
secret = os.environ["LICENSE_KEY"]
def throw(text): raise ValueError(text)
class Commands:
    def evaluate(self, code): return eval(code)
runpy.run_path({channel.__file__!r})["serve"]("__main__", "Commands")
"""


def start(secret=SECRET):
    return Child([sys.executable, "-c", EVALUATOR], os.environ | {"LICENSE_KEY": secret}, timeout=60)


def failure(code, secret=SECRET):
    with start(secret) as child, pytest.raises(ChildError) as caught:
        child.call("evaluate", code=code)
    return caught.value


@pytest.mark.parametrize(
    ("variables", "text", "shown"),
    [
        ({"A_TOKEN": SECRET}, f"a {SECRET} b", "a [hidden] b"),
        ({"A_TOKEN": SECRET}, "key=Zq7%2Fmade%2Bup+9Xv4%27Kp2", "key=[hidden]"),
        ({"A_TOKEN": "back\\slash\n"}, repr("back\\slash"), "'[hidden]'"),
        ({"A_KEY": "first line\nsecond line"}, "> first line\n> second line", "> [hidden]\n> [hidden]"),
        ({"A_KEY": "hunter2", "B_KEY": "hunter2-longer"}, "hunter2-longer", "[hidden]"),
        ({"AUTH": "Bearer hunter2"}, "got hunter2", "got [hidden]"),
        ({"INDEX": "https://me:hunter%402@host/"}, "me, hunter@2", "me, [hidden]"),
        ({"INDEX": "https://me:hunter2@host/"}, base64.b64encode(b"me:hunter2").decode(), "[hidden]=="),
        ({"INDEX": "https://host/?format=pretty&token=hunter2"}, "pretty hunter2", "pretty [hidden]"),
        ({"A_WEBHOOK": "https://host/T1/hunter2"}, "POST /T1/hunter2", "POST /[hidden]"),
        ({}, "https://me:hunter2@host/a?sig=hunter2 failed", "https://host/a failed"),
        ({}, f"ghp_{'a1' * 18}, hf_{'b' * 34}.", "[hidden], [hidden]."),
        ({}, "{'Authorization': 'Bearer hunter2'}", "{'Authorization': 'Bearer [hidden]'}"),
        ({}, "host=db password=hunter2 port=1", "host=db password=[hidden] port=1"),
        ({}, "-----BEGIN PRIVATE KEY-----\nabc\n-----END", "-----BEGIN PRIVATE KEY-----[hidden]-----END"),
    ],
)
def test_a_secret_is_hidden_however_it_is_spelt(variables, text, shown):
    assert redacted(text, secrets_in(variables)) == shown == redacted(shown, secrets_in(variables))


def test_what_is_no_secret_stays_readable(tmp_path):
    variables = {
        "SSH_AUTH_SOCK": str(tmp_path),
        "USE_AUTH_TOKEN": "true",
        "FUSEWATCH_PIPELINE": "nightly",
        "TOKENIZERS_PARALLELISM": "enabled",
        "REMOTE": "ssh://git@example.invalid/models",
    }
    text = " ".join(variables.values())
    assert redacted(text, secrets_in(variables)) == text


def test_errors_last_words_and_warnings_are_redacted(caplog):
    error = failure("logging.getLogger('fusewatch').warning(secret) or throw('bad ' + secret)")
    assert (str(error), caplog.messages) == ("bad [hidden]", ["[hidden]"])
    assert error.log.endswith("ValueError: bad [hidden]\n")
    assert str(failure("print(secret) or os._exit(4)")) == "exited with status 4: [hidden]"


def test_a_secret_across_the_limit_of_a_message_is_hidden():
    error = failure(f"throw('x' * {MAX_MESSAGE_CHARS - 10} + secret + '.' * 9)")
    assert str(error).endswith("x[hidden]..")


def test_a_secret_across_the_start_of_the_tail_is_hidden():
    error = failure(f"print(secret + '.' * {LOG_TAIL_CHARS - 10}, end='') or os._exit(1)")
    assert error.log == "[hidden]" + "." * (LOG_TAIL_CHARS - 10)


def test_a_log_that_shrinks_to_less_than_its_tail_starts_with_no_piece_of_a_secret():
    error = failure(f"print(secret * {LOG_SEARCHED_BYTES // 1000}) or os._exit(1)", "Z" + "q7 " * 999 + "K")
    assert "q7" not in error.log


def test_a_secret_that_its_writer_did_not_finish_is_hidden():
    assert failure("print('key', secret[:12], end='') or os._exit(1)").log == "key [hidden]"


def test_a_step_hides_our_secrets_even_if_it_was_not_given_them(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    (tmp_path / ".env").write_text(f"found {SECRET}")
    with pytest.raises(StepError) as caught:
        run_step("Setting up", ["sh", "-c", "cat .env; exit 1"], {"PATH": os.defpath}, 60, tmp_path)
    assert caught.value.log == "found [hidden]"


@pytest.mark.parametrize(("key", "code"), [("backend", "ours.py:Ours"), ("transform", "ours.py:ours")])
@pytest.mark.integration
def test_a_variants_secret_reaches_no_result_and_no_database(tmp_path, key, code):
    write_model(tmp_path / "relu.onnxtxt", RELU)
    (tmp_path / "ours.py").write_text(
        "import os\n"
        "def ours(*_):\n"
        "    print('using', os.environ['LICENSE_KEY'])\n"
        "    raise RuntimeError('refused ' + os.environ['LICENSE_KEY'])\n"
        "class Ours:\n"
        "    def __init__(self, options, threads): pass\n"
        "    def version(self): return 'ours'\n"
        "    compile = run = ours\n"
    )
    (tmp_path / "fusewatch.toml").write_text(
        f'variants = ["fused", "ours"]\n[variant.ours]\n{key} = "{code}"\n'
        'environment = {LICENSE_KEY = "hunter2-licence"}\n'
    )
    options = ["--budget", "0.1", "--format", "json", "--fail-on", "never"]
    done = fusewatch("run", "relu.onnxtxt", *options, cwd=tmp_path, status=None)
    assert "refused [hidden]" in done.stdout
    assert "using [hidden]" in done.stdout
    stored = fusewatch("export", cwd=tmp_path).stdout.encode()
    assert b"refused [hidden]" in stored
    assert b"hunter2" not in stored + done.stdout.encode() + done.stderr.encode()
