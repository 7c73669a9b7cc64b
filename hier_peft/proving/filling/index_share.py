"""How much of a run's time goes to the index: what finished holes have saved, and a share of each open one's."""

from collections.abc import Mapping
from dataclasses import dataclass

from hier_peft.lean.imports import nearest_imports
from hier_peft.proving.filling.files import SourceFile
from hier_peft.proving.filling.workshop import Workshop

_SHARE = 0.2


@dataclass(frozen=True)
class IndexShare:
    open_holes: Mapping[SourceFile, int]
    seconds_a_hole: float
    seconds_saved: float = 0.0
    seconds_to_reload: float = 0.0
    """A process that reads a module must load its own file anew."""

    def spend(self, workshop: Workshop, workers: int) -> float:
        """On the files themselves, and then on their nearest imports. Returns what each open hole owes for that."""
        holes = sum(self.open_holes.values())
        busy, free = min(workers, holes), self.seconds_saved - self.seconds_to_reload
        seconds, spent = (free + _SHARE * self.seconds_a_hole * holes) / busy, 0.0
        for toolchain in dict.fromkeys(file.toolchain for file in self.open_holes):
            files = [file for file in self.open_holes if file.toolchain == toolchain]
            paths = [file.real_path for file in files if not file.places]
            paths += nearest_imports([file.path for file in files], toolchain)
            if seconds > spent:
                spent += workshop.retriever_for(toolchain).index.read_for(dict.fromkeys(paths), seconds - spent)
        return max(spent * busy - free, 0.0) / holes if spent else 0.0
