"""Make a data set of whole proofs, in DeepSeek-Prover's layout, from steps extracted from Lean's own library.

    python benchmarks/whole_proofs.py steps.jsonl > proofs.jsonl

Each theorem gets a new name and stands alone, so Lean will reject those that need their file's variables.
Only what is declared with `theorem` in the namespaces below is taken, so instances are not.
"""

import json
import re
import sys
import textwrap

from hier_peft.data import read_examples

NAMESPACES = ("Int", "List", "Nat", "Option")


def whole_proofs(steps):
    for number, step in enumerate(read_examples(steps)):
        namespace, context = step.theorem.partition(".")[0], step.context
        theorem = re.search(r"theorem\s+\S+(?P<signature>.*)", context.declaration, re.DOTALL)
        if theorem and namespace in NAMESPACES and context.proof_so_far == ():
            yield {
                "name": step.theorem,
                "header": f"set_option autoImplicit true\nopen {namespace}\n\n",
                "formal_statement": f"theorem thm_{number}{theorem['signature']}\n",
                "formal_proof": textwrap.indent("\n".join(context.rest_of_proof), "  "),
            }


if __name__ == "__main__":
    for row in whole_proofs(sys.argv[1]):
        print(json.dumps(row))
