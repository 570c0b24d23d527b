"""Stands in for the actions that a runner would download from github.com. Run as `ACTION main|post`."""

import os
import shutil
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

STORE = Path(os.environ["STAND_IN_STORE"])


def given(name, default=""):
    return os.environ.get(f"INPUT_{name.upper()}") or default


def output(name, value):
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.write(f"{name}={value}\n")


def checkout():
    """Clones with a token that it does not save, and leaves pointers unless it is asked for `lfs`."""
    login = b64encode(f"x-access-token:{os.environ['STAND_IN_CHECKOUT_TOKEN']}".encode()).decode()
    git = ["git", "-c", f"http.extraHeader=Authorization: Basic {login}"]
    variables = os.environ | {"GIT_LFS_SKIP_SMUDGE": "0" if given("lfs") == "true" else "1"}
    address = f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}"
    subprocess.run([*git, "clone", "--quiet", address, "."], env=variables, check=True)
    subprocess.run([*git, "checkout", "--quiet", os.environ["GITHUB_SHA"]], env=variables, check=True)


def upload(name):
    shutil.rmtree(saved := STORE / "artifacts" / os.environ["GITHUB_RUN_ID"] / name, ignore_errors=True)
    if (path := Path(given("path"))).is_dir():
        shutil.copytree(path, saved)
    else:
        saved.mkdir(parents=True)
        shutil.copy(path, saved)


def download():
    run = given("run-id", os.environ["GITHUB_RUN_ID"])
    shutil.copytree(STORE / "artifacts" / run / given("name"), given("path"), dirs_exist_ok=True)


def restore():
    """Builds know their own path, which act changes for each job, so all jobs share one folder of them."""
    if (path := Path(given("path").split("\n")[0])).name == "builds":
        (STORE / "fusewatch-cache").mkdir(exist_ok=True)
        path.parent.symlink_to(STORE / "fusewatch-cache")
    output("cache-hit", str((STORE / "caches" / given("key")).exists()).lower())
    output("cache-primary-key", given("key"))


def save():
    (STORE / "caches" / given("key")).mkdir(parents=True, exist_ok=True)


match sys.argv[1:]:
    case "example/fusewatch", "main":
        Path(os.environ["GITHUB_PATH"]).write_text(f"{STORE / 'bin'}\n")
    case "actions/checkout", "main":
        checkout()
    case "actions/upload-artifact", "main":
        upload(given("name"))
    case "actions/upload-pages-artifact", "main":
        upload("github-pages")
    case "actions/download-artifact", "main":
        download()
    case "actions/cache" | "actions/cache/restore", "main":
        restore()
    case ("actions/cache", "post") | ("actions/cache/save", "main"):
        save()
    case "actions/deploy-pages", "main":
        shutil.copytree(STORE / "artifacts" / os.environ["GITHUB_RUN_ID"] / "github-pages", STORE / "site")
