#!/bin/bash
# Builds /app/repo and leaves it in the middle of a merge.
set -euo pipefail

clock=1700000000

commit() {
    clock=$((clock + 3600))
    git add -A
    GIT_AUTHOR_DATE="$clock +0000" GIT_COMMITTER_DATE="$clock +0000" git commit -q -m "$1" -m "$2"
}

git init -q -b main /app/repo
cd /app/repo
git config user.name "Release Bot"
git config user.email release@example.com
# Inodes and change times differ in every container; git should not take that for edits.
git config core.checkStat minimal
git config core.trustctime false
echo __pycache__ >>.git/info/exclude

printf '# Changes\n\n- Print receipts.\n' >CHANGES.md
printf '[rates]\nshipping = 5\n' >rates.ini
cat >pricing.py <<'END'
from configparser import ConfigParser
from pathlib import Path

RATES = ConfigParser()
RATES.read(Path(__file__).with_name("rates.ini"))


def goods(items: list[tuple[int, int]]) -> int:
    """Adds up pairs of unit price and quantity."""
    return sum(price * quantity for price, quantity in items)


def total(items: list[tuple[int, int]]) -> int:
    return goods(items) + RATES.getint("rates", "shipping")
END
cat >receipt.py <<'END'
import pricing


def euros(amount: int) -> str:
    return f"{amount}.00"


def receipt(items: list[tuple[int, int]]) -> list[str]:
    lines = []

    lines.append(f"Goods {euros(pricing.goods(items))}")

    lines.append(f"Total {euros(pricing.total(items))}")
    return lines
END
commit "Print receipts" "All amounts are whole euros."

git checkout -q -b coupons
cat >coupons.py <<'END'
VALUES = {"WELCOME": 10, "LOYAL": 25}


def discount(code: str | None, goods: int) -> int:
    return min(VALUES.get(code or "", 0), goods)
END
sed -i -e 's/^from pathlib import Path$/&\n\nimport coupons/' \
    -e '/^def total/s/) -> int/, coupon: str | None = None) -> int/' \
    -e 's/^    return goods(items) +/    due = goods(items) - coupons.discount(coupon, goods(items))\n    return due +/' \
    pricing.py
sed -i -e 's/^import pricing$/import coupons\n&/' \
    -e '/^def receipt/s/) -> list/, coupon: str | None = None) -> list/' \
    -e 's/total(items)/total(items, coupon)/' \
    -e '/"Total/i\    if saved := coupons.discount(coupon, pricing.goods(items)):\n        lines.append(f"Coupon -{euros(saved)}")\n' \
    receipt.py
echo "- Accept coupons." >>CHANGES.md
commit "Accept coupons" \
    "WELCOME is worth 10 euros and LOYAL 25. A coupon pays for goods only, never for shipping."
sed -i 's/= 5/= 6/' rates.ini
echo "- Raise the shipping charge." >>CHANGES.md
commit "Raise the shipping charge" "The carrier now asks 6 euros for a parcel."

git checkout -q main
git rm -q rates.ini
echo "SHIPPING = 5" >rates.py
sed -i -e '1,5c\import rates' -e 's/RATES.getint(.*)/rates.SHIPPING/' pricing.py
commit "Move the rates into a module" "The installer ships Python files only, so rates.ini has to go."
echo "SHIPPING = 500" >rates.py
sed -i -e 's/euros(/format_cents(/' -e 's|{amount}.00|{amount // 100}.{amount % 100:02}|' receipt.py
echo "- Count in cents." >>CHANGES.md
commit "Count in cents" "Prices such as 4.99 need it. Every amount in the code is now a number of cents."
echo "FREE_SHIPPING_FROM = 5000" >>rates.py
sed -i '$d' pricing.py
cat >>pricing.py <<'END'
    if goods(items) >= rates.FREE_SHIPPING_FROM:
        return goods(items)
    return goods(items) + rates.SHIPPING
END
echo "- Ship large orders for free." >>CHANGES.md
commit "Ship large orders for free" \
    "We can afford the parcel once the customer actually pays us 50 euros or more for the goods."

if git merge -q coupons; then
    exit 1
fi
