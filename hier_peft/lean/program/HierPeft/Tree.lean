import HierPeft.Declaration
/-! A text's syntax as the client sees it, and finding a proof in it by its position. -/
open Lean

namespace HierPeft

def isSequence (stx : Syntax) : Bool := stx.isOfKind ``Parser.Tactic.tacticSeq

def isOfCategory (env : Environment) (category : Name) (stx : Syntax) : Bool :=
  ((Parser.parserExtension.getState env).categories.find? category).any (·.kinds.contains stx.getKind)

def isTerm (env : Environment) (stx : Syntax) : Bool := stx.isIdent || stx.isOfKind choiceKind || isOfCategory env `term stx

/-- Each node is its kind, its role, its first byte, the byte after its last, and its parts. -/
partial def treeOf (env : Environment) (stx : Syntax) : Json :=
  if stx.isOfKind choiceKind then treeOf env stx[0] else
  let role := if stx.isAtom then "token" else if isSequence stx then "sequence" else if isTerm env stx then "term"
    else if isOfCategory env `tactic stx || isOfCategory env `conv stx then "tactic" else ""
  let kind := match stx.getKind with | .str _ last => last | _ => ""
  let parts := (stx.getArgs.filter (·.getPos?.isSome)).map (treeOf env)
  .arr #[.str (if stx.isAtom then "" else kind), .str role, toJson (byteRange stx).1, toJson (byteRange stx).2, .arr parts]

/-- A proof goes by the end of the token before it, which no change inside it moves. It is a term or a sequence. -/
def startsProof (env : Environment) (after : Nat) (stx : Syntax) : Bool :=
  stx.getPos?.any (·.byteIdx ≥ after) && (isSequence stx || isTerm env stx)

def proofAfter (env : Environment) (after : Nat) (whole : Syntax) : RequestM Syntax :=
  (whole.find? (startsProof env after)).getDM (fail "syntax" "expected a proof")

/-- With `tactic` in place of each of the proofs that follow these positions. -/
def withProofsReplaced (env : Environment) (afters : Array Nat) (tactic : Syntax) (whole : Syntax) : RequestM Syntax := do
  let starts ← afters.mapM fun after => return (byteRange (← proofAfter env after whole)).1
  return whole.replaceM (m := Id) fun stx =>
    if !(startsProof env 0 stx && starts.contains (byteRange stx).1) then none
    else if isSequence stx then some (asSequence #[tactic])
    else some (mkNode ``Parser.Term.byTactic #[mkAtomFrom stx "by", asSequence #[tactic]])

end HierPeft
