"""`hier-peft install-tactic`"""

from pathlib import Path
from typing import Annotated

import typer

from hier_peft.proving.serving.tactic import install_tactic


def command(project: Annotated[Path, typer.Argument(help="The Lake project's folder.")] = Path()) -> None:
    """Write the tactic hier_suggest, which asks hier-peft serve, into a Lean project."""
    tactic = install_tactic(project)
    print(f"Wrote {tactic.output}. Add `import {tactic.module}` to a file, and write `hier_suggest` in a proof.")
