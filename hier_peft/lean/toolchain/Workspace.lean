import Lake.CLI.Main
import Lake.Load.Workspace
/-! Answers one of two questions about modules, which no command of Lake's does. -/
open Lake

/-- Those that `lake build` gives `lean`, the weak ones too. -/
def arguments (workspace : Workspace) (names : List String) : Array String :=
  (names.filterMap (workspace.findTargetModule? ·.toName)).foldl (fun all one => all ++ one.weakLeanArgs ++ one.leanArgs) #[]

/-- Those of the modules that Lake knows, and the modules from which a plain `lake build` starts. -/
def targets (workspace : Workspace) (names : List String) : IO (Array (Array String)) := do
  let known := names.toArray.filter fun name => (workspace.findTargetModule? name.toName).isSome
  let starts ← workspace.root.defaultTargets.flatMapM fun target => do
    if let some library := workspace.root.findLeanLib? target then return (← library.getModuleArray).map (·.name)
    return (workspace.root.findLeanExe? target).toArray.map (·.root.name)
  return #[known, starts.map toString]

def main (words : List String) : IO Unit := do
  let (elanInstall?, leanInstall?, lakeInstall?) ← findInstall?
  let config ← (mkLoadConfig { elanInstall?, leanInstall?, lakeInstall? }).toIO (.userError ∘ toString)
  let some workspace ← (loadWorkspace config).toBaseIO | throw (.userError "Lake cannot load the project")
  match words with
  | "arguments" :: names => IO.println (Lean.toJson (arguments workspace names)).compress
  | _ => IO.println (Lean.toJson (← targets workspace words.tail)).compress
