import Lake.CLI.Main
import Lake.Load.Workspace
/-! Prints the arguments that `lake build` gives `lean` for a module. No command of Lake's shows the weak ones. -/
open Lake

def main (names : List String) : IO Unit := do
  let (elanInstall?, leanInstall?, lakeInstall?) ← findInstall?
  let config ← (mkLoadConfig { elanInstall?, leanInstall?, lakeInstall? }).toIO (.userError ∘ toString)
  let some workspace ← (loadWorkspace config).toBaseIO | throw (.userError "Lake cannot load the project")
  let modules := names.filterMap (workspace.findTargetModule? ·.toName)
  IO.println (Lean.toJson (modules.foldl (fun all one => all ++ one.weakLeanArgs ++ one.leanArgs) #[])).compress
