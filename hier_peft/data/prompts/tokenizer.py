"""Tokenizers that keep a proof state intact, and how to encode its two halves with them."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

from hier_peft.common.config import HierarchyConfig, saved_config
from hier_peft.common.errors import HierPeftError, needing_libraries
from hier_peft.common.hub import find_file
from hier_peft.common.terminal import warn

_PROBE = "case h.mp\nα : Type u_1\ninst✝¹ : Field 𝕜\nh₀ :\n    ∀ (n : ℕ), f n ≠ 0\n⊢ ⟨a, b⟩ ∈ s ↔ x⁻¹ ≤ y . z"


def load_tokenizer(
    name_or_path: str | PathLike[str],
    trust_remote_code: bool = False,
    *,
    trained_with: HierarchyConfig | None = None,
    **hub_options: Any,
) -> Any:
    """A tokenizer that gives Lean's text back unchanged, with a pad token; any other is refused.

    It puts a start token before a text if its files ask for one. For a model that we have trained, whose settings are
    beside the tokenizer or in `trained_with`, it does what it did in training. `hub_options` go to `from_pretrained`.
    """
    with needing_libraries("Loading a tokenizer"):
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name_or_path, trust_remote_code=trust_remote_code, **hub_options)
    except (OSError, ValueError, ImportError) as error:
        raise HierPeftError(f"The tokenizer of {name_or_path} cannot be loaded: {error}") from error
    if _round_trip(tokenizer) != _PROBE:
        # A model's class may rebuild the tokenizer wrongly (DeepSeek's byte-level one is labelled as Llama's),
        # where the generic class takes tokenizer.json as it is.
        try:
            as_saved = PreTrainedTokenizerFast.from_pretrained(name_or_path, **hub_options)
        except (OSError, ValueError, ImportError):
            as_saved = None
        if as_saved is not None and _round_trip(as_saved) == _PROBE:
            tokenizer = as_saved
    check_tokenizer(tokenizer)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    trained_with = trained_with or saved_config(str(name_or_path), **hub_options)
    wanted = trained_with.start_token if trained_with else _asks_for_start(str(name_or_path), **hub_options) or None
    if wanted is not None and wanted != bool(start_ids(tokenizer)):
        tokenizer.add_bos_token = wanted  # This changes the rules in tokenizer.json, so a saved copy does the same.
    tokenizer.start_is_settled = True
    return tokenizer


def _asks_for_start(name_or_path: str, **hub_options: Any) -> bool:
    """transformers 5 ignores this key wherever there is a tokenizer.json. DeepSeek-Prover-V1.5 relies on it."""
    path = find_file(name_or_path, "tokenizer_config.json", **hub_options)
    return bool(path and json.loads(path.read_bytes()).get("add_bos_token"))


def warn_of_lost_start(tokenizer: Any) -> None:
    """For a tokenizer that the user has loaded."""
    if getattr(tokenizer, "start_is_settled", False) or not tokenizer.name_or_path or start_ids(tokenizer):
        return
    with suppress(HierPeftError):
        if _asks_for_start(tokenizer.name_or_path, local_files_only=True):
            warn(
                f"The files of {tokenizer.name_or_path} ask for a start token, but this tokenizer adds none. "
                "Load it with hier_peft.data.load_tokenizer, or set tokenizer.add_bos_token = True."
            )


def check_tokenizer(tokenizer: Any) -> None:
    name = tokenizer.name_or_path or type(tokenizer).__name__
    if (returned := _round_trip(tokenizer)) != _PROBE:
        raise HierPeftError(
            f"The tokenizer of {name} loses spaces, line breaks or Lean's symbols: {_PROBE!r} comes back as "
            f"{returned!r}. Load it with hier_peft.data.load_tokenizer, which mends a mislabelled one; if that refuses "
            "it too, choose a model whose tokenizer is byte-level or has a byte fallback."
        )
    if tokenizer.eos_token_id is None:
        raise HierPeftError(
            f"The tokenizer of {name} has no end token, so a model cannot learn to stop. Set eos_token."
        )


def _round_trip(tokenizer: Any) -> str:
    return _decode(tokenizer, encode(tokenizer, [_PROBE])[0]).removeprefix(" ")


def _decode(tokenizer: Any, ids: list[int]) -> str:
    return tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def encode(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    if not texts:
        return []
    return tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]


def start_ids(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before a text. What it puts behind one must not follow a prompt."""
    framed = tokenizer.encode("a")
    return framed[: framed.index(encode(tokenizer, ["a"])[0][0])]


def with_start(ids: list[int], start: list[int]) -> list[int]:
    return ids if ids[: len(start)] == start else start + ids


def encode_continuations(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Encode texts that follow another, without the space that SentencePiece puts before a text."""
    first, second, line_break = encode(tokenizer, ["a", "b", "\n"])
    if _decode(tokenizer, first + second).strip() == "ab":
        return encode(tokenizer, texts)
    behind_break = encode(tokenizer, ["\n" + text for text in texts])
    return [
        ids[len(line_break) :] if ids[: len(line_break)] == line_break else encode(tokenizer, [text])[0]
        for text, ids in zip(texts, behind_break, strict=True)
    ]


def decode_continuation(tokenizer: Any, ids: Sequence[int]) -> str:
    """Decode ids that follow others. SentencePiece drops the space that opens a text, and so a first indentation."""
    lead = tokenizer.encode("\n", add_special_tokens=False)
    return _decode(tokenizer, [*lead, *ids]).removeprefix(_decode(tokenizer, lead))


def tokenizer_fingerprint(tokenizer: Any) -> str:
    """Changes whenever the ids that the tokenizer gives may."""
    probe_ids = tokenizer.encode(_PROBE)  # this also clears the padding and truncation of an earlier call
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else repr(sorted(tokenizer.get_vocab().items()))
    facts = [type(tokenizer).__name__, rules, probe_ids, tokenizer.eos_token, tokenizer.bos_token]
    return hashlib.sha256(json.dumps([*facts, tokenizer.chat_template], default=str).encode()).hexdigest()
