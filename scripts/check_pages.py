"""Tries the site and the viewer in Chromium, on made-up results whose every text is hostile."""

import json
import shutil
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

from lab import Json, Lab, serve_page
from playwright.sync_api import Page, expect, sync_playwright

HOSTILE = "=1+1 </pre></title><img src=x onerror=alert(1)><script>alert(1)</script>\"'\x1b[31m"
# Scrolls from top to bottom, a screen's third each frame, and gives the frames' lengths in ms.
SCROLL = """async () => {
    const frames = [];
    for (let last = performance.now(); scrollY + innerHeight < document.body.scrollHeight - 2;) {
        scrollBy(0, innerHeight / 3);
        await new Promise(requestAnimationFrame);
        frames.push(-last + (last = performance.now()));
    }
    return frames.sort((a, b) => a - b);
}"""


def reply(number: int) -> Json:
    script = {
        "tool_call_id": "s",
        "function_name": "script",
        "arguments": {"code": HOSTILE},
    }
    nesting = {"factory": {"is_raw": False, "parent_call_id": "s"}}
    nested = {
        "tool_call_id": "n",
        "function_name": "nested-tool",
        "arguments": {},
        "extra": nesting,
    }
    output = f"needle-{number} {HOSTILE}\n" + "a line of output\n" * 30
    return {
        "source": "agent",
        "timestamp": f"2026-03-01T10:{number // 60:02}:{number % 60:02}Z",
        "message": HOSTILE,
        "reasoning_content": HOSTILE,
        "tool_calls": [script, nested],
        "observation": {"results": [{"source_call_id": "s", "content": output}]},
        "metrics": {
            "prompt_tokens": 900 * number,
            "cached_tokens": 800 * number,
            "completion_tokens": 50,
        },
    }


def write_jobs(lab: Lab) -> None:
    """Two nights of two models on two tasks. The dearer model passes, and one failure is long."""
    for night in (1, 2):
        for cost, model in enumerate(["gpt-5-nano", "gpt-5"], start=1):
            for number, task in enumerate(["plain", HOSTILE]):
                folder = f"jobs/night-{night}/{model}-{number}"
                span = {
                    "started_at": f"2026-03-0{night}T10:00:00Z",
                    "finished_at": f"2026-03-0{night}T10:0{cost}:00Z",
                }
                result = {
                    "id": folder,
                    "trial_name": folder,
                    "task_name": task,
                    "agent_info": {"name": HOSTILE, "model_info": {"name": model}},
                    "agent_result": {"cost_usd": cost},
                    "verifier_result": {"rewards": {"reward": cost - 1}},
                    "agent_execution": span,
                    **span,
                }
                turns = 500 if (night, cost, number) == (1, 1, 0) else 3
                steps = [reply(turn + 1) for turn in range(turns)]
                lab.write(f"{folder}/result.json", json.dumps(result))
                lab.write(
                    f"{folder}/agent/trajectory.json",
                    json.dumps({"agent": {}, "steps": steps}),
                )
                lab.write(f"{folder}/verifier/test-stdout.txt", f"verdict {HOSTILE}")


def check_page(page: Page) -> None:
    expect(page.locator("h1")).to_be_visible()
    assert page.locator("main img, main script").count() == 0, page.url
    assert "\x1b" not in page.content(), page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
        f"{page.url} is too wide"
    )


def check_shared_pages(page: Page, index: str) -> None:
    """By keyboard alone."""
    page.goto(index)
    check_page(page)
    expect(page.locator(".point.best")).to_have_count(4)
    for text, selector, count in [
        ("Tasks", ".grid td.shade-4", 2),
        ("Trends", ".trend", 2),
    ]:
        page.keyboard.press(
            str(page.locator("nav a").all_inner_texts().index(text) + 1)
        )
        expect(page.locator(selector)).to_have_count(count)
        check_page(page)
    page.locator("nav a[href*=trials]").press("Enter")
    expect(page.locator("tbody")).to_contain_text("<script>alert(1)</script>")
    for key in ("j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step.verifier")).to_contain_text("verdict =1+1 </pre>")
    expect(page.locator(".call .call").first).to_contain_text("nested-tool")
    expect(page.locator(".strip")).to_have_count(2)
    check_page(page)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step:focus details[open]")).to_have_count(1)

    def background() -> str:
        return str(page.evaluate("getComputedStyle(document.body).backgroundColor"))

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.keyboard.press("t")
    page.reload()
    assert background() == light, "the chosen theme holds"
    page.emulate_media(color_scheme="light")


def check_viewer(page: Page, url: str, longest: str) -> None:
    page.goto(url)
    page.keyboard.press("/")
    page.keyboard.type("model=gpt-5\n")
    expect(page).to_have_url(f"{url}/?sel=model%3Dgpt-5&by=harness%2Cmodel")
    page.goto(f"{url}/grid")
    page.locator("tr", has_text="alert").locator("td.shade-0 a").click()
    expect(page.locator("tbody tr")).to_have_count(2)

    page.goto(f"{url}/search?q=NEEDLE-444+")
    page.locator(".hit a").click()
    expect(page.locator(".step:target")).to_be_in_viewport()
    page.get_by_text("Beside a passing attempt").click()
    expect(page.locator(".panes h2 .badge")).to_have_text(["passed", "failed"])
    for path in [
        "",
        "runs",
        "trends",
        "compare?a=night-1&b=night-2",
        f"pair/{longest}",
    ]:
        for width in (400, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            page.goto(f"{url}/{path}")
            check_page(page)

    page.goto(f"{url}/trial/{longest}")
    frames = page.evaluate(SCROLL)
    print(
        f"{page.locator('.step').count()} steps scroll in {len(frames)} frames: median {frames[len(frames) // 2]:.0f} ms, 99th centile {frames[len(frames) * 99 // 100]:.0f} ms"
    )


def check_decision(page: Page, url: str, lab: Lab) -> None:
    lab.write("harnesses/mine/harness.toml", "")
    lab.write("harnesses/mine/system.j2", "Read first.\nBe careful.\n")
    [flaw] = lab.json("harness", "lint", "mine", allowed=(1,))
    page.goto(f"{url}/proposal/{flaw['proposal']}")
    page.get_by_label("Your name").fill("tester")
    page.get_by_label("Reason").fill(HOSTILE)
    page.keyboard.press("Enter")
    for button, text in [("Approve", ""), ("Revert", "Be careful.\n")]:
        page.get_by_label("Your name").fill("tester")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("button", name=button)).to_have_count(0)
        check_page(page)
        prompt = (lab.folder / "harnesses/mine/system.j2").read_text()
        assert prompt == f"Read first.\n{text}", prompt


def check_other_site(page: Page, url: str) -> None:
    page.goto(serve_page(f"<iframe src='{url}'></iframe>"))
    assert (
        page.evaluate(f"fetch('{url}').then(() => 'read', () => 'refused')")
        == "refused"
    )
    assert "Agent Factory" not in page.frames[1].content()


def main() -> None:
    # A page of a thousand steps is slow to load on a busy machine.
    expect.set_options(timeout=60_000)
    lab = Lab()
    write_jobs(lab)
    lab.json("import", "jobs")
    lab.json("gate", "night-2", "--baseline", "night-1", "--junit", "gate.xml")
    assert (
        "<script>"
        in ET.parse(lab.folder / "gate.xml")
        .findall(".//testcase")[-1]
        .attrib["classname"]
    )
    subprocess.run(
        [lab.binary, "report", "--format", "html"],
        cwd=lab.folder,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    site = Path(shutil.move(lab.folder / "factory-report", lab.folder / "artifact"))
    [longest] = lab.json(
        "sql", "select trial_id from trials order by last_step desc limit 1"
    )

    with sync_playwright() as playwright, lab.serving("view", "--port", "0") as url:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        problems: list[str] = []

        def watched(*, offline: bool) -> Page:
            page = browser.new_page(offline=offline)
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error.message))
            return page

        check_shared_pages(watched(offline=True), (site / "index.html").as_uri())
        check_shared_pages(watched(offline=False), url)
        check_viewer(watched(offline=False), url, longest["trial_id"])
        check_decision(watched(offline=False), url, lab)
        assert not problems, problems
        check_other_site(browser.new_page(), url)
    print("the site and the viewer work in Chromium")


if __name__ == "__main__":
    main()
