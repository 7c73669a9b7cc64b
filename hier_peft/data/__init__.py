"""Users' rows → examples → a tokenized data set."""

from typing import TYPE_CHECKING

from hier_peft.common.lazy import lazy_exports

# Exports are lazy so that a prompt can be built without importing `datasets`.
if TYPE_CHECKING:
    from hier_peft.data.preparing import prepare_dataset as prepare_dataset
    from hier_peft.data.prompts.examples import ProofContext as ProofContext
    from hier_peft.data.prompts.formats import get_prompt_format as get_prompt_format
    from hier_peft.data.prompts.tokenizer import load_tokenizer as load_tokenizer
    from hier_peft.data.reading import read_examples as read_examples
    from hier_peft.data.splitting import split_by_theorem as split_by_theorem


__all__, __getattr__ = lazy_exports(__name__, __file__)
