#!/bin/bash
set -euo pipefail

cd /app/billing
python3 - <<'EOF'
from pathlib import Path


def replace(name: str, old: str, new: str) -> None:
    path = Path(name)
    path.write_text(path.read_text().replace(old, new))


replace(
    "money.py",
    "return round(cents * percent / 100)",
    "rounded = (abs(cents * percent) + 50) // 100\n"
    "    return -rounded if cents * percent < 0 else rounded",
)
replace("money.py", "reverse=True", "key=lambda loss: -loss[0]")
replace("money.py", "divmod(cents, 100)", "divmod(abs(cents), 100)")
replace("money.py", "abs(dollars)", "dollars")
replace("periods.py", "day.month + months", "day.month - 1 + months")
replace("periods.py", "max(month, 1)", "month + 1")
replace("periods.py", "    day = start\n", "")
replace("periods.py", "for _ in range(count)", "for months in range(1, count + 1)")
replace("periods.py", "add_months(day, 1)", "add_months(start, months)")
replace("invoice.py", "charges or []", "list(charges or [])")
replace("invoice.py", "(subtotal, tax_percent)", "(subtotal - discount, tax_percent)")
EOF
cd /app
python3 -m unittest
