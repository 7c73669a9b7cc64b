"""`hier-peft merge`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    context: typer.Context,
    adapter: Annotated[str, typer.Argument(help="The adapter's folder or hub name.")],
    output_dir: Annotated[Path, typer.Argument(help="A folder that is new or empty.")],
    base_model: Annotated[str | None, typer.Option(help="The adapter's base, if it is somewhere else now.")] = None,
    base_revision: Annotated[str | None, typer.Option(help="The base's revision on the hub.")] = None,
    revision: Annotated[str | None, typer.Option(help="The adapter's revision on the hub.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="float32|bfloat16|float16", help="Of the result.")] = None,
    quantized: Annotated[bool, typer.Option(help="Merge a QLoRA adapter into the weights that it trained on.")] = True,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
) -> None:
    """Write an adapter and its base as one plain model."""
    from hier_peft.models.loading import merge_adapter

    given = {name: value for name, value in context.params.items() if value is not None}
    print(f"Saved to {merge_adapter(**given)}.")
