import HierPeft.Declaration
import HierPeft.Refusals
/-!
Which commands a model's answer or a data set's row may have. The list is of what is allowed, since any library can add
one that runs code.
-/
open Lean Parser

namespace HierPeft

def refuseCode (stx : Syntax) : RequestM Unit := do
  if let some what := firstRefusal? stx then
    fail "refused" s!"`{what}` is not allowed, since it can run code or reach outside Lean"

/-- They change what later commands mean, which comparing the statements will show. -/
def scopeKinds : List Name := [
  ``Command.open, ``Command.namespace, ``Command.section, `Lean.Parser.Command.noncomputableSection, ``Command.end,
  ``Command.variable, ``Command.universe, ``Command.include, ``Command.omit, ``Command.set_option,
  ``Command.notation, ``Command.mixfix, ``Command.export]

/-- Lean's own commands that only guide its tactics, or derive an instance. Not every version has each. -/
def isHint (command : Syntax) : Bool :=
  (`Lean.Parser).isPrefixOf command.getKind && ["grind_pattern", "seal", "unseal", "deriving"].contains (keywordOf command)

/-- They only print or document, so they are left out. -/
def isRemark (command : Syntax) : Bool :=
  command.isOfKind ``Command.moduleDoc || ["#print", "#check", "#check_failure", "#synth"].contains (keywordOf command)

/-- None of these registers a definition as code to run. -/
def harmlessAttributes : List String := [
  "simp", "grind", "ext", "instance", "reducible", "semireducible", "irreducible", "inline", "elab_as_elim", "refl",
  "symm", "trans", "congr", "gcongr", "norm_cast", "push_cast", "mono", "simps", "fun_prop", "continuity", "measurability",
  "to_additive", "reassoc", "mk_iff", "coe", "match_pattern", "deprecated", "nolint", "inherit_doc", "expose",
  "grind!", "induction_eliminator", "cases_eliminator", "instance_reducible", "implicit_reducible", "noinline", "specialize"]

/-- The tokens of a piece of syntax, which neither layout nor comments change. -/
partial def tokensOf (stx : Syntax) (found : Array String := #[]) : Array String :=
  match stx with
  | .atom _ value => found.push value
  | .ident _ _ name _ => found.push (toString name)
  | .node _ kind parts => if kind == ``Command.docComment then found else parts.foldl (fun found part => tokensOf part found) found
  | .missing => found

/-- An attribute that the posed theorem has is the benchmark's own, and may be repeated. -/
def isHarmless (posed : Syntax) (instance' : Syntax) : Bool :=
  let tokens := tokensOf instance'
  instance'.isOfKind ``Command.eraseAttr || (tokensOf instance'[1])[0]?.any harmlessAttributes.contains ||
    ((innermost posed)[0].find? fun own => own.isOfKind ``Term.attrInstance && tokensOf own == tokens).isSome

def requireHarmless (posed : Syntax) (attributes : Syntax) : RequestM Unit := do
  refuseCode attributes
  -- One attribute may apply another, as in `simps (attr := …)`.
  let isAttribute (stx : Syntax) := stx.isOfKind ``Term.attrInstance
  if let some other := attributes.find? fun stx => isAttribute stx && !isHarmless posed stx then
    fail "refused" s!"the attribute `{" ".intercalate (tokensOf other).toList}` is not allowed, since it may run code"

/-- Fail unless `command` is one that an answer to the declaration `posed` may run. -/
partial def requireAllowed (posed command : Syntax) : RequestM Unit := do
  let keyword := keywordOf command
  if command.isOfKind ``Command.in then
    requireAllowed posed command[0]
    requireAllowed posed command[2]
  else if command.isOfKind ``Command.mutual then
    command[1].getArgs.forM (requireAllowed posed)
  else if command.isOfKind ``Command.attribute then
    requireHarmless posed command[2]
  else if keyword == "axiom" then
    fail "unsound" s!"it declares the axiom {(nameOf? command).getD .anonymous}"
  else if command[0].isOfKind ``Command.declModifiers && (command.isOfKind ``Command.declaration ||
      !isBuiltin command && (partsOf command).any isValue) then
    requireHarmless posed command[0][1][0][1]
    refuseCode (command.setArg 0 (command[0].setArg 1 mkNullNode))
  else
    refuseCode command
    unless scopeKinds.contains command.getKind || isHint command || command.getKind == (innermost posed).getKind do
      fail "refused" s!"`{keyword}` is not allowed, since it does more than declare, open or set an option"

/-- Fail unless a row may run `command`. It gets no more rights than an answer. -/
def requireData (command : Syntax) : RequestM Unit :=
  tryCatch (if isRemark command then refuseCode command else requireAllowed .missing command) fun failure =>
    fail "refused" s!"{failure.message}. If you trust this data, pass --trust-remote-code."

end HierPeft
