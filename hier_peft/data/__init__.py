"""Files to examples to prompts to token ids."""

from typing import TYPE_CHECKING

from hier_peft.lazy import lazy_getattr

# Exports are lazy so that a prompt can be built without importing `datasets`.
_EXPORTS = {
    "Example": "data.examples",
    "ProofContext": "data.examples",
    "Report": "data.report",
    "PromptFormat": "data.prompts",
    "get_prompt_format": "data.prompts",
    "load_tokenizer": "data.tokenizer",
    "extract_archive": "data.archives",
    "read_examples": "data.reading",
    "Prepared": "data.preparing",
    "prepare_dataset": "data.preparing",
    "split_by_theorem": "data.splitting",
}
__all__ = list(_EXPORTS)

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


__getattr__ = lazy_getattr(__name__, _EXPORTS)
