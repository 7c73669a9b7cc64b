"""The official client drives `hier-peft mcp`, in a process of its own and with real Lean."""

import asyncio
import os
import sys
import time
from pathlib import Path

import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.lean.toolchain.test_as_lake_builds import in_own_folder, lake, write  # noqa: F401
from tests.proving.filling.test_fill_projects import project

pytestmark = pytest.mark.lean
LIBRARY = """@[irreducible] def twice (n : Nat) := n + n
theorem twice_eq (n : Nat) : twice n = 2 * n := by unfold twice; omega
"""
TEXT = """import P.A
#eval IO.FS.withFile "elaborated.txt" .append (·.putStr "x")
theorem easy (n : Nat) : n ≤ n + 1 := by
  sorry
theorem untrue (n : Nat) : n * n = n := sorry
theorem hard (a b : Nat) (h : 0 < b) : a * a ≠ twice (b * b) := by
  sorry
"""
BROKEN = "theorem broken (n : Nat) : twice n = n * 2 := by\n  rw [twice_equals]\n  omega\n"


def our_leans():
    return [one for one in psutil.Process().children(recursive=True) if one.name().startswith("hier-peft-lean")]


def seconds_worked():
    return sum(one.cpu_times().user for one in our_leans())


async def drive(client):
    async def call(tool, on_progress=None, **arguments):
        result = await client.call_tool(tool, {"path": "P.lean", "time_limit": 120} | arguments, None, on_progress)
        return "error: " * result.is_error + result.content[0].text

    assert [tool.name for tool in (await client.list_tools()).tools] == ["fill", "repair"]
    reports = []

    async def on_progress(*report):
        reports.append(report)

    said = await call("fill", on_progress, line=4)
    assert ("Proved 1 of 1" in said, "-  sorry\n+  " in said, Path("P.lean").read_text()) == (True, True, TEXT)
    assert reports
    assert "it fails for n = 2" in await call("fill", line=5)

    Path("P.lean").write_text(TEXT + BROKEN)
    assert "+  rw [twice_eq]" in await call("repair", write=True)
    assert "has been written" in await call("fill", line=3, write=True)
    assert Path("P.lean").read_text().endswith("  rw [twice_eq]\n  omega\n")
    assert Path("P.lean").read_text().count("sorry") == 2

    start, said = time.monotonic(), await call("fill", line=6, time_limit=8, hints=["twice_eq"])
    assert time.monotonic() - start < 8 + 5
    assert "still busy" in said or "⊢ a * a ≠ twice (b * b)" in said  # A loaded machine may miss the deadline.

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call("fill", line=6, time_limit=600, write=True), 3)
    assert "Proved 0 of 0" in await call("fill", line=3, time_limit=60)  # It would wait behind the cancelled one.
    before = seconds_worked()
    await asyncio.sleep(1)
    assert seconds_worked() - before < 0.3
    assert Path("elaborated.txt").read_text() == "x"  # The top of the file was elaborated once.

    for lean in our_leans():
        lean.kill()
    assert "it fails for n = 2" in await call("fill", line=5)

    for path in ("../Outside.lean", "Link.lean", str(Path("../Outside.lean").resolve())):
        assert (await call("fill", path=path, write=True)).startswith("error: ")
    assert "no declaration at line 99" in await call("fill", line=99)

    write(
        {
            "P/A.lean": LIBRARY + "def thrice (n : Nat) := 3 * n\n",
            "P.lean": "import P.A\nexample : thrice 1 = 3 := sorry\n",
        }
    )
    assert "lake build" in await call("fill")
    lake("build")
    assert "Proved 1 of 1" in await call("fill")
    return psutil.Process().children(recursive=True)


def test_an_agent_fills_and_repairs(monkeypatch):
    write({"Outside.lean": (outside := "example : True := sorry\n")})
    project({"P/A.lean": LIBRARY, "P.lean": TEXT}, "p")
    monkeypatch.chdir("p")
    Path("elaborated.txt").unlink()
    Path("Link.lean").symlink_to("../Outside.lean")
    earlier = set(psutil.Process().children(recursive=True))

    async def with_server():
        command = StdioServerParameters(command=sys.executable, args=["-m", "hier_peft", "mcp"], env=dict(os.environ))
        async with Client(command) as client:
            return await drive(client)

    started = set(asyncio.run(with_server())) - earlier
    _, alive = psutil.wait_procs(started, timeout=10)
    assert (len(started) > 1, [one for one in alive if one.status() != psutil.STATUS_ZOMBIE]) == (True, [])
    assert Path("../Outside.lean").read_text() == outside
