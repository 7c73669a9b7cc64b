"""A loaded model with all that is needed to ask it for a tactic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from peft import PeftModel
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hier_peft.attention.layers import evaluating
from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError, require_counts
from hier_peft.common.lean_text.statements import is_statement
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.context import completed, context_from_text
from hier_peft.data.prompts.formats import PromptFormat
from hier_peft.data.prompts.questions import Question
from hier_peft.models.decoding.decoders import BeamSearch, decode
from hier_peft.models.decoding.prompted import PromptedModel


@dataclass
class Prover:
    """A model with its tokenizer and its prompt, as `load_prover` returns it. `prove` and `prove_all` take one.

    Args:
        model: The model, with its adapter if it has one.
        tokenizer: Its tokenizer.
        config: The flow loss's settings that it was saved with, or the defaults.
        prompt_format: How it is prompted. None if it was saved without that.
        trained_with: The saved `weight`, `num_layers` and `schedule`. None if it was saved without the flow loss.

    Example:
        >>> tactics = hier_peft.load_prover("runs/mine").suggest("p : Prop\\nhp : p\\n⊢ p")
    """

    model: PeftModel | PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    config: HierarchyConfig
    prompt_format: PromptFormat | None
    trained_with: dict[str, float | str] | None = None
    _has_warned: bool = field(default=False, init=False, repr=False, compare=False)

    def suggest(
        self,
        state: str,
        count: int = 4,
        max_new_tokens: int = 64,
        *,
        name: str | None = None,
        declaration: str | None = None,
        proof_so_far: str | Sequence[str] | None = None,
        header: str = "",
        context: str | None = None,
    ) -> list[str]:
        """Up to `count` different tactics for a proof state, likeliest first, by beam search.

        A state that is too long for the model is shortened, as in training. The other arguments are for prompts that
        show them. Those that are missing are made up from the state.

        Args:
            name: The theorem's name.
            declaration: The theorem up to its `:= by`.
            proof_so_far: The tactics that lead to the state; `[]` at the start of a proof.
            header: The imports and `open`s above the theorem.
            context: Definitions, lemmas and earlier steps, as in the rows of `extract`. Without it, there are none.
        """
        require_counts(count=count, max_new_tokens=max_new_tokens)
        if self.prompt_format is None:
            raise HierPeftError(
                "This model was saved without its prompt format. Pass the one that it was trained on, as in "
                'load_prover(…, prompt_format="llmstep").'
            )
        given = context_from_text(name, header, declaration, proof_so_far, context)
        is_source = is_statement(state)
        missing = [field for field in self.prompt_format.fields if given.known(field) is None]
        if missing and not is_source and not self._has_warned:
            self._has_warned = True
            message = f"This model's prompt also shows {' and '.join(missing)}. Pass that, or suggest() makes it up."
            warn(message, stacklevel=2)
        shown = given if is_source else completed(given, state)
        question = Question(self.prompt_format.at(shown), state, wants_whole_proof=is_source)
        prompted = PromptedModel(self.model, self.tokenizer, self.prompt_format)
        if not (prompt := prompted.prompt_ids(state, shown, max_new_tokens)):
            raise HierPeftError(f"The prompt does not fit the model's {prompted.max_length} tokens.")
        beam = BeamSearch(count, prompted.ending(question, max_new_tokens))
        with evaluating(self.model):
            decode(self.model, prompted.layout(max_new_tokens), [prompt], [beam])
        answers = (question.parse(prompted.text_of(tokens)) for tokens, _ in beam.finished())
        return list(dict.fromkeys(filter(None, answers)))
