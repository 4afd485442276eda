"""Six nights over 20 simulated models: a new model, a regression, an outage, and the mended harness."""

import subprocess
import time
from typing import Any

from lab import Lab, start_failing

FAMILIES, SIZES = (
    ["aster", "birch", "cedar", "dune", "ember"],
    ["nano", "mini", "base", "max"],
)
MODELS = [f"sim/{family}-{size}" for family in FAMILIES for size in SIZES]
SOUND = "[guards]\nrepeat_nudge = 3\nstop_nudges = 2\n"
# The models that stop to ask are no longer sent back to work.
REGRESSED = "[guards]\nrepeat_nudge = 3\n"


def night(lab: Lab, number: int, code: int, harness: str, more: str = "") -> Any:
    models = MODELS[: 19 if number == 1 else 20]
    lab.write("harnesses/mine/harness.toml", harness)
    lab.write(
        "factory.toml",
        f"[nightly]\ntasks = ['tasks']\nharnesses = ['mine']\nmodels = {models}\nattempts = 2\nbudget = 3\neffect = 40\nproposals = 1\n{more}",
    )
    started = time.monotonic()
    found = lab.json(
        "nightly",
        "--name",
        f"night-{number}",
        "--seed",
        str(number),
        "--time-tolerance",
        "1000",
        allowed=(code,),
    )
    print(
        f"\nexit {code} after {time.monotonic() - started:.0f} s\n{(lab.folder / 'factory-report/summary.md').read_text()}",
        flush=True,
    )
    assert found["spend_usd"] <= 3
    if number == 2:
        print((lab.folder / "factory-report/gate.md").read_text())
    return found


def main() -> None:
    lab = Lab()
    for number in range(8):
        lab.task(f"t{number}", "allow_internet = false")
    assert len(night(lab, 1, 0, SOUND)["checked"]) == 19
    subprocess.run(
        [lab.binary, "gate", "night-1", "--accept"],
        cwd=lab.folder,
        capture_output=True,
        check=True,
    )
    assert night(lab, 2, 0, SOUND)["checked"] == MODELS[19:]
    assert night(lab, 3, 1, REGRESSED)["traced"][0]["cause"] == "stopping_early"
    outage = f"[providers.sim]\nbase_url = '{start_failing()}'\nretries = 0"
    assert night(lab, 4, 3, REGRESSED, outage)["standing"] == "unmeasured"
    assert night(lab, 5, 1, REGRESSED)["traced"][0]["cause"] == "stopping_early"
    night(lab, 6, 0, SOUND)
    assert all(one["status"] != "approved" for one in lab.json("review"))


if __name__ == "__main__":
    main()
