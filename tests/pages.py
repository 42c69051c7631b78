"""Follow a page of the manual in the current folder, as a reader would: python pages.py PAGE

Python blocks run in order, in one namespace. A block whose first line is a file's name in a comment is saved under that
name. Last, each TOML block that has `rounds =` is run, unless a command on the page has run it.
"""

import re
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from support import COMMAND

# The shell blocks of other pages name hosts and folders that do not exist here.
WITH_COMMANDS = {"tutorial.md", "extending.md"}
_FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language, the text and the first line's number of each block that is run."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[2], textwrap.dedent(found[3]), text.count("\n", 0, found.start(3)) + 1)
        for found in _FENCE.finditer(text)
        if found[2] == "python"
        or (found[2] == "toml" and re.search(r"(?m)^\s*rounds =", found[3]))
        or (found[2] == "sh" and page.name in WITH_COMMANDS)
    ]


def command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "gossiplab", line
    interrupted = "Ctrl-C" in line
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        if interrupted:
            folder = Path(arguments[arguments.index("--out") + 1])
            while process.poll() is None and not any(
                log.read_bytes().count(b'"round"') > 9 for log in folder.glob("1-*/*.jsonl")
            ):
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
    assert process.returncode == (130 if interrupted else 0), line


def follow(page):
    scope, scenarios = {"__name__": "__main__"}, []
    for language, text, line in blocks(page):
        if language == "sh":
            for typed in text.splitlines():
                command(typed)
                scenarios = [path for path in scenarios if f"run {path}" not in typed]
            continue
        named = re.match(r"# (\w+\.(py|toml))\n", text)
        path = Path(named[1] if named else f"line_{line}.{language.replace('python', 'py')}")
        path.write_text(text, encoding="utf-8")
        if language == "toml":
            scenarios.append(path)
        elif not named:
            exec(compile(text, path.resolve(), "exec"), scope)
    for path in scenarios:
        command(f"gossiplab run {path} --no-report")


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
