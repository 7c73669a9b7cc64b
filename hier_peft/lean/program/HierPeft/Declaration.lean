import HierPeft.Source
/-! Reading a declaration's syntax: its name, where its proof starts, and the proof's `by` blocks and steps. -/
open Lean Elab

namespace HierPeft

/-- The parts of `theorem name : statement := value` and its like. -/
structure Declaration where
  name? : Option Name
  value : Syntax

/-- A tactic's text is `lead`, then the source in `range` with `?_` for each of `holes`. -/
structure StepSource where
  lead : String := ""
  range : Nat × Nat
  holes : Array (Nat × Nat) := #[]
  deriving ToJson

/-- The command that `open … in`, `set_option … in` and their like apply to. -/
partial def innermost (command : Syntax) : Syntax :=
  if command.isOfKind ``Parser.Command.in then innermost command[2] else command

def isBuiltin (command : Syntax) : Bool := (`Lean.Parser.Command).isPrefixOf command.getKind

def isValue (stx : Syntax) : Bool :=
  [``Parser.Command.declValSimple, ``Parser.Command.declValEqns, ``Parser.Command.whereStructInst].contains stx.getKind

/-- A declaration's keyword, name, signature and value are its children or, after modifiers, its grandchildren. -/
def partsOf (command : Syntax) : Array Syntax :=
  (innermost command).getArgs.foldl (init := #[]) fun parts part =>
    let isGroup := [groupKind, nullKind].contains part.getKind || (innermost command).isOfKind ``Parser.Command.declaration
    if part.isOfKind ``Parser.Command.declModifiers then parts else if isGroup then parts ++ part.getArgs else parts.push part

def keywordOf (command : Syntax) : String :=
  let parts := partsOf command
  (parts.find? (·.isAtom) <|> parts.findSome? (·.find? (·.isAtom))).map (·.getAtomVal) |>.getD ""

def nameOf? (command : Syntax) : Option Name :=
  (partsOf command).findSome? fun part =>
    let part := if part[0].isOfKind ``Parser.Command.declId then part[0] else part  -- An instance's name is optional.
    let name := if part.isOfKind ``Parser.Command.declId then part[0] else part
    if name.isIdent then some name.getId else none

/-- Whether a command may declare something. One that a library defines is taken to, unless it is a `#` query. -/
def declares (command : Syntax) : Bool :=
  let command := innermost command
  if isBuiltin command then [``Parser.Command.declaration, ``Parser.Command.mutual].contains command.getKind
  else command.getPos?.isSome && (!(keywordOf command).startsWith "#" || (command.find? isValue).isSome)

/-- Goes by shape, not by kind, so that Mathlib's `lemma` and a project's own keywords are found too. -/
def declarationOf? (command : Syntax) : Option Declaration := do
  guard (declares command)
  let parts := partsOf command
  let spelledOut : Option Syntax := do
    guard (!isBuiltin (innermost command))
    return mkNullNode (parts.extract (← parts.findIdx? (·.getAtomVal == ":=")) parts.size)
  let value ← parts.find? (fun part => isValue part && part.getPos?.isSome) <|> spelledOut
  return { name? := nameOf? command, value }

/-- The `by` blocks of a proof, by number. Block 0 is the whole proof, so a term has none with that number. -/
partial def Declaration.blocks (declaration : Declaration) : Array (Nat × Syntax) :=
  let first := if declaration.value[1].isOfKind ``Parser.Term.byTactic then 0 else 1
  (collect #[] declaration.value).mapIdx fun index block => (first + index, block)
where
  collect (found : Array Syntax) (stx : Syntax) : Array Syntax :=
    if stx.isQuot || stx.isOfKind ``Parser.Termination.suffix then found else
    let isBlock := stx.isOfKind ``Parser.Term.byTactic || stx.isOfKind ``Parser.Term.byTactic'
    stx.getArgs.foldl collect (if isBlock then found.push stx else found)

/-- The terms that make a whole proof, or a whole arm of a proof by pattern matching. Each is a block of one step,
`exact`, and the arms are numbered after the `by` blocks. -/
def Declaration.terms (declaration : Declaration) : Array (Nat × Syntax) :=
  let value := declaration.value
  let isTerm (stx : Syntax) := !stx.isOfKind ``Parser.Term.byTactic
  if value.isOfKind ``Parser.Command.declValEqns then
    let arms := value[0][0][0].getArgs.map (·[3])
    (arms.filter isTerm).mapIdx fun index arm => (declaration.blocks.size + 1 + index, arm)
  else if value[0].getAtomVal == ":=" && isTerm value[1] then #[(0, value[1])] else #[]

def asSequence (tactics : Array Syntax) : Syntax :=
  mkNode ``Parser.Tactic.tacticSeq #[mkNode ``Parser.Tactic.tacticSeq1Indented #[mkNullNode tactics]]

def tacticsOf (sequence : Syntax) : Array Syntax :=
  if sequence[0].isOfKind ``Parser.Tactic.tacticSeqBracketed then sequence[0][1].getSepArgs else sequence[0][0].getSepArgs

/-- The outermost tactics of a proof. One that is not a `by` block is a single step. -/
def Declaration.steps (declaration : Declaration) : Array StepSource :=
  let body := declaration.value[1]
  if body.isOfKind ``Parser.Term.byTactic then (tacticsOf body[1]).map fun tactic => { range := byteRange tactic }
  else if declaration.value[0].getAtomVal == ":=" then #[{ lead := "exact ", range := byteRange body }]
  else #[{ range := byteRange declaration.value }]

/-- Hand each of `blocks` to our own tactic `kind`, as its arguments `#[number, tactics]` or `#[number, term]`. -/
def wrapBlocks (command : Syntax) (blocks : Array (Nat × Syntax)) (kind : SyntaxNodeKind) : Syntax :=
  command.rewriteBottomUp fun stx =>
    match blocks.find? fun (_, block) => block.getKind == stx.getKind && block.getPos? == stx.getPos? && isWhole block stx with
    | none => stx
    | some (number, _) =>
      let wrapped (inner : Syntax) := asSequence #[mkNode kind #[Syntax.mkNumLit (toString number), inner]]
      if isBy stx then stx.setArg 1 (wrapped stx[1]) else mkNode ``Parser.Term.byTactic #[mkAtomFrom stx "by", wrapped stx]
where
  isBy (stx : Syntax) := stx.isOfKind ``Parser.Term.byTactic || stx.isOfKind ``Parser.Term.byTactic'
  -- In `h.1.2`, a part has the kind and the start of the whole.
  isWhole (block stx : Syntax) := isBy block || block.getTailPos? == stx.getTailPos?

/-- Lean forgets an `example` as soon as it is elaborated. As a `def` it leaves a constant to check.
That is private unless it says otherwise, as an `example` is even in a `public section`. -/
def nameExample (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx =>
    if stx.isOfKind ``Parser.Command.example then
      let name := mkIdentFrom stx[0] (.mkSimple s!"hier_peft_example_{(byteRange stx).1}")
      mkNode ``Parser.Command.definition
        #[mkAtomFrom stx[0] "def", mkNode ``Parser.Command.declId #[name, mkNullNode], stx[1], stx[2], mkNullNode]
    else if stx.isOfKind ``Parser.Command.declaration && isNamed stx[1] && stx[0][2].isNone then
      stx.setArg 0 (stx[0].setArg 2 (mkNullNode #[mkNode ``Parser.Command.private #[mkAtomFrom stx "private"]]))
    else stx
where isNamed (definition : Syntax) := definition[1][0].getId.toString.startsWith "hier_peft_example_"

/-- Their term gets no type from the goal, so a `sorry` in its place has nothing to prove. -/
def hidesType (stx : Syntax) : Bool :=
  ["apply", "exact_mod_cast", "mod_cast"].contains stx[0].getAtomVal

def isTermHole (stx : Syntax) : Bool := stx.isOfKind ``Parser.Term.sorry || stx[0].getAtomVal == "mod_cast"

/-- The term `sorry`, the tactic `sorry` or `admit`, or on one line the whole of `apply sorry` and its like. -/
def isHole (stx : Syntax) : Bool :=
  let isWrapped := stx.getNumArgs == 2 && hidesType stx && stx[1].isOfKind ``Parser.Term.sorry
  isWrapped && (byteRange stx[1]).1 == (byteRange stx[0]).2 + 1 ||
    stx.getNumArgs == 1 && stx[0].isAtom && ["sorry", "admit"].contains stx[0].getAtomVal

/-- What the client needs to know about the command after a place. -/
def Place.describe (place : Place) : IO Json := do
  let (start, stop) := byteRange place.command
  let fullName (name : Name) :=
    if (`_root_).isPrefixOf name then name.replacePrefix `_root_ .anonymous
    else place.state.scopes.head!.currNamespace ++ name
  let isSorry (stx : Syntax) := stx.isAtom && ["sorry", "admit"].contains stx.getAtomVal
  let declaration := if !declares place.command then none else
    let value? := (declarationOf? place.command).map (·.value)
    some (json% {
      keyword: $(keywordOf place.command), name: $((nameOf? place.command).map (toString ∘ fullName)),
      value_start: $(value?.map fun value => (byteRange value).1),
      has_sorry: $(((value?.getD place.command).find? isSorry).isSome) })
  return json% {
    start: $start, stop: $stop, declaration: $declaration, parse_errors: $(← errorsOf place.parseErrors),
    is_end: $(Parser.isTerminalCommand place.command), is_open: $(place.command.isOfKind ``Parser.Command.open),
    depth: $(place.state.scopes.length), has_holes: $((place.command.find? isHole).isSome) }

end HierPeft
