import Lake.CLI.Main
import Lake.Load.Workspace
/-! Prints those of the given modules that Lake knows, and the modules from which a plain `lake build` starts. -/
open Lake

def main (names : List String) : IO Unit := do
  let (elanInstall?, leanInstall?, lakeInstall?) ← findInstall?
  let config ← (mkLoadConfig { elanInstall?, leanInstall?, lakeInstall? }).toIO (.userError ∘ toString)
  let some workspace ← (loadWorkspace config).toBaseIO | throw (.userError "Lake cannot load the project")
  let known := names.toArray.filter fun name => (workspace.findTargetModule? name.toName).isSome
  let starts ← workspace.root.defaultTargets.flatMapM fun target => do
    if let some library := workspace.root.findLeanLib? target then return (← library.getModuleArray).map (·.name)
    return (workspace.root.findLeanExe? target).toArray.map (·.root.name)
  IO.println (Lean.toJson #[known, starts.map toString]).compress
