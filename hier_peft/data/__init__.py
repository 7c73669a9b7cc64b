"""Files to examples to prompts to token ids."""

from typing import TYPE_CHECKING

from hier_peft.lazy import lazy_exports

# Exports are lazy so that a prompt can be built without importing `datasets`.
if TYPE_CHECKING:
    from hier_peft.data.archives import extract_archive as extract_archive
    from hier_peft.data.examples import Example as Example
    from hier_peft.data.examples import ProofContext as ProofContext
    from hier_peft.data.preparing import Prepared as Prepared
    from hier_peft.data.preparing import prepare_dataset as prepare_dataset
    from hier_peft.data.prompts import PromptFormat as PromptFormat
    from hier_peft.data.prompts import get_prompt_format as get_prompt_format
    from hier_peft.data.reading import read_examples as read_examples
    from hier_peft.data.report import Report as Report
    from hier_peft.data.splitting import split_by_theorem as split_by_theorem
    from hier_peft.data.tokenizer import load_tokenizer as load_tokenizer


__all__, __getattr__ = lazy_exports(__name__, __file__)
