"""How fast the pages are, in Chromium against a real sidecar: python -m bench.pages"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import median, quantiles
from typing import Any

# By name, because the tests' helpers have no type annotations.
browsing, programs, sidecars, made = (
    import_module(f"tests.{name}") for name in ("pages.browser", "support.programs", "support.sidecar", "support.spans")
)

STEPS, STORED, LIVE_STEPS = 5_000, 100_000, 40
# Each tool is named after the moment at which it starts.
LIVE_AGENT = f"""
import time, outrider
outrider.init()
with outrider.agent("live") as run:
    print(run.trajectory_id, flush=True)
    input()
    for _ in range({LIVE_STEPS}):
        with outrider.tool(str(time.time() * 1000)):
            time.sleep(0.23)
"""
NOTE_DELAYS = """() => {
  window.delays = new Map();
  new MutationObserver(() => {
    for (const name of document.querySelectorAll("li[data-kind=tool] strong")) {
      const started = parseFloat(name.textContent);
      if (!delays.has(started)) delays.set(started, Date.now() - started);
    }
  }).observe(document.body, { subtree: true, childList: true });
}"""
DRAG = """async () => {
  const cursor = document.querySelector("input[type=range]"), frames = [];
  for (let at = 1, last = performance.now(); at < 120; at++) {
    cursor.value = Math.round(cursor.max * at / 120);
    cursor.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
    frames.push(-last + (last = performance.now()));
  }
  return frames;
}"""


def report(what: str, milliseconds: list[float]) -> None:
    slow = quantiles(milliseconds, n=20, method="inclusive")[-1]
    print(f"{what:<52} median {median(milliseconds):5.0f} ms   p95 {slow:5.0f} ms", flush=True)


def opening(page: Any, url: str, drawn: str) -> list[float]:
    times = []
    for _ in range(5):
        page.goto(url)
        seen_at = page.wait_for_function(f"() => document.querySelector('{drawn}') && performance.now()")
        times.append(seen_at.json_value())
    return times


def measure_live(page: Any, sidecar: Any) -> None:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", LIVE_AGENT], env=browsing.agent_environment(sidecar), **pipes
    ) as process:
        assert process.stdout
        trace_id = bytes.fromhex(process.stdout.readline())
        programs.eventually(lambda: sidecar.show(trace_id))
        page.goto(f"{sidecar.url}/trajectories/{trace_id.hex()}")
        page.wait_for_selector(".card")
        page.evaluate(NOTE_DELAYS)
        time.sleep(1)
        process.communicate("\n")
    page.wait_for_function(f"() => delays.size == {LIVE_STEPS}")
    report("from a step's start to the page", page.evaluate("[...delays.values()]"))


def measure_long_run(page: Any, sidecar: Any) -> None:
    root = made.agent()
    spans = [root]
    for at in range(STEPS // 2):
        prompt = [{"role": "user", "content": f"turn {turn} " + "word " * 60} for turn in range(at, at + 6)]
        spans += (
            made.chat(root, attrs={"gen_ai.input.messages": json.dumps(prompt)}),
            made.tool(root, arguments=f"[{at}]"),
        )
    sidecar.send(*(made.request(*spans[at : at + 500]) for at in range(0, len(spans), 500))).when(
        root.trace_id, "completed"
    )
    url = f"{sidecar.url}/trajectories/{root.trace_id.hex()}"
    report(f"a run of {STEPS:,} steps is drawn", opening(page, url, ".step"))
    report("  and has all its prompts", opening(page, f"{url}?step={spans[-2].span_id.hex()}", ".message"))
    report("  one frame, while its cursor is dragged", page.evaluate(DRAG))


def measure_lists(page: Any, sidecar: Any) -> None:
    for _ in range(STORED // 500):
        sidecar.send(made.request(*(span for number in range(500) for span in made.run(f"agent-{number % 20}"))))
    programs.eventually(lambda: not sidecar.listed(status="running", limit=1), 300, 2)
    for place, drawn in (("trajectories", "tbody"), ("history", "tbody"), ("history?q=nowhere", ".panel .empty")):
        report(f"/{place} over {STORED:,} trajectories", opening(page, f"{sidecar.url}/{place}", drawn))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, browsing.chromium(shutil.which("chromium")) as browser:
        sidecar = sidecars.Sidecar(Path(directory)).start()
        try:
            page = browser.new_page(viewport={"width": 1366, "height": 800}, bypass_csp=True)
            page.goto(f"{sidecar.url}/trajectories")
            browsing.sign_in(page, sidecar.secret("viewer_token"))
            for measure in (measure_live, measure_long_run, measure_lists):
                measure(page, sidecar)
        finally:
            sidecar.kill()


if __name__ == "__main__":
    main()
