#!/bin/bash
set -euo pipefail

cd /app
python3 - <<'EOF'
from pathlib import Path

path = Path("resolver.py")
source = path.read_text()

# ^0.0.z fixes all three numbers.
source = source.replace("else 2", "else 2 if bound[1] else 3")

# A candidate's own conflicts apply to the packages chosen before it.
source = source.replace(
    """        return None

    def extend""",
    """            banned = release.get("conflicts", {}).get(other)
            if banned and matches(other_version, banned):
                return other
        return None

    def extend""",
)

# A dead end is also the fault of whatever made the package necessary. One such
# choice explains it; blaming them all would defeat backjumping.
source = source.replace(
    "        culprits: set[str] = set()\n",
    """        culprits: set[str] = set()
        if name not in self.wanted:
            culprits.add(
                next(n for n in self.chosen if name in self.declared(n, "requires"))
            )
""",
)

# A release is hopeless only if it fails whatever else is chosen.
source = source.replace("if blamed <= culprits:", "if not blamed:")

path.write_text(source)
EOF
python3 -m unittest
