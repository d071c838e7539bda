"""Reproduces the figures of docs/performance.md, and fails if any benchmark finds a wrong total or a missing span."""

import subprocess
import sys

for benchmark in ("ingest", "reads", "growth", "stop", "sdk_overhead"):
    print(f"\n## bench.{benchmark}\n", flush=True)
    if status := subprocess.call([sys.executable, "-m", f"bench.{benchmark}"]):
        sys.exit(status)
