import subprocess
from pathlib import Path


def stock_lean(toolchain, source, *options):
    """`source` is a text or a file."""
    text, place = (None, source) if isinstance(source, Path) else (source, "--stdin")
    command = [toolchain.lean, place, *options]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", env=toolchain.environment)
    return done.returncode, done.stdout
