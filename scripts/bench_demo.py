"""The demo's time, and a mission beside the plain harness on the starter tasks. The models are simulated."""

import subprocess

from lab import Lab, measure

lab = Lab()
wall = measure([lab.binary, "demo"], lab.folder)[0]
[store] = lab.folder.glob("*/factory-data")
[counted] = lab.json("sql", "select count(*) as n from trials", "--store", str(store))
print(f"The demo: {counted['n']} trials in {wall:.0f} s", flush=True)

grid = "run -p starter -a factory -a mission -m sim/aster-max -k 2 --seed 1"
lab.json(*grid.split())
compare = [lab.binary, "compare", "harness=factory", "harness=mission"]
subprocess.run(compare, cwd=lab.folder, check=True)
