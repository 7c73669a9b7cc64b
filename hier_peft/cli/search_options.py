"""The flags of the commands that search or suggest."""

from typing import Annotated, Any

import typer


def _panel(title: str) -> Any:
    return lambda text, *names, **options: typer.Option(*names, help=text, rich_help_panel=title, **options)


theorems, _tactics, search, _machine = map(_panel, ("Theorems", "Tactics", "Search", "Machine"))

Model = Annotated[str | None, _tactics("An adapter or a model; with --server, its name there.")]
Tactics = Annotated[str | None, _tactics("A fixed list, one a line, in place of a model.")]
Server = Annotated[str | None, _tactics("An OpenAI-compatible server, such as http://localhost:8000/v1.")]
Prover = Annotated[
    list[str] | None,
    _tactics("A model or a file of tactics. Repeat it: all share Lean's work.", "--prover", metavar="[NAME=]SOURCE"),
]
Tokenizer = Annotated[str | None, _tactics("With --server: the model's tokenizer, if --model is no folder.")]
PromptFormat = Annotated[str | None, _tactics("A name or a template. Default: the model's saved one.")]
BaseModel = Annotated[str | None, _tactics("Where the adapter's base is now.")]
Dtype = Annotated[str | None, _tactics("float32, bfloat16 or float16. Default: float32 on a CPU.")]
TrustRemoteCode = Annotated[
    bool, _tactics("Run the model's own code, and any in rows that are to be proved.", "--trust-remote-code")
]
ServerTimeout = Annotated[float, _tactics("Seconds for a whole reply.", min=0.001, max=86400)]
ServerRetries = Annotated[int, _tactics("Further tries before the run stops.", min=0, max=100)]
Samples = Annotated[int | None, search("S, the candidates in one expansion.")]
Expansions = Annotated[int, search("T, the expansions in one attempt.")]
TacticTimeout = Annotated[float, search("Seconds for a tactic.")]
Decoding = Annotated[str | None, search("beam or sample. Default: beam, where it can be used.")]
Temperature = Annotated[float | None, search("For sampling. Default: 1.")]
TopP = Annotated[float | None, search("For sampling. Default: 1.")]
MaxNewTokens = Annotated[int | None, search("Default: 128 for a tactic, 2048 for a whole proof.")]
NormalizeLength = Annotated[
    bool, search("Divide a tactic's log-probability by its tokens, as LLMSTEP does.", "--normalize-length")
]
Seed = Annotated[int, search("With a theorem's name, decides its samples.")]
Workers = Annotated[int | None, _machine("Lean processes. Default: one a core, 8 at most.", min=1)]
BatchSize = Annotated[int, _machine("The most candidates in one pass of the model.", min=1)]
MemoryLimit = Annotated[int, _machine("Megabytes for each Lean process.", min=1)]
