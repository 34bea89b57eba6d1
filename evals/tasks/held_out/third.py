"""Held out: results that nothing describes, and errors that are returned."""

from typing import Any

from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, search, table

STATE = {
    "parts": table("desc", {
        "88-1042-B": ["hex bolt M8"], "88-2277-A": ["ball bearing 6204"],
        "91-0356-C": ["drive belt"], "91-4410-A": ["air filter"],
    }),
    "sites": table("city", {"WH3": ["Leeds"], "WH7": ["Bristol"], "WH12": ["Glasgow"]}),
    "stock": {
        "88-1042-B": {"WH3": 1250, "WH7": 430, "WH12": 785},
        "88-2277-A": {"WH3": 64, "WH7": 18, "WH12": 41},
        "91-0356-C": {"WH3": 7, "WH7": 55, "WH12": 23},
        "91-4410-A": {"WH3": 140, "WH7": 96, "WH12": 12},
    },
    "vendors": table("name unit lead_days min_qty", {
        "v_ash": ("Ashby Supply", 4.85, 12, 1), "v_krn": ("Kern Industrial", 4.35, 21, 50),
        "v_pol": ("Polar Parts", 5.1, 4, 1),
    }),
    "supplies": {
        "88-1042-B": ["v_krn"], "88-2277-A": ["v_ash", "v_krn", "v_pol"],
        "91-0356-C": ["v_pol"], "91-4410-A": ["v_krn"],
    },
    "orders": [],
    "moves": [],
}  # fmt: skip


def tools(db: State) -> list[Any]:
    def unknown(**keys: str) -> State | None:
        bad = [key for name, key in keys.items() if key not in db[name]]
        return {"ok": False, "err": f"no match for {bad[0]}"} if bad else None

    def PartLookup(text: str) -> Any:
        """Part lookup."""
        return [[key, part["desc"]] for key, part in search(db["parts"], "desc", text).items()]

    def Sites() -> Any:
        """Warehouses."""
        return {key: site["city"] for key, site in db["sites"].items()}

    def OnHand(sku: str, site: str) -> Any:
        """Stock level."""
        return unknown(parts=sku, sites=site) or {"qty": db["stock"][sku][site]}

    def Vendors(sku: str) -> Any:
        """Who sells a part."""
        return unknown(parts=sku) or {v: db["vendors"][v]["name"] for v in db["supplies"][sku]}

    def Quote(sku: str, vendor: str) -> Any:
        """Price and lead time."""
        if error := unknown(parts=sku, vendors=vendor):
            return error
        if vendor not in db["supplies"][sku]:
            return {"ok": False, "err": "vendor does not carry this part"}
        return {key: db["vendors"][vendor][key] for key in ("unit", "lead_days")}

    def RaisePO(sku: str, vendor: str, qty: int) -> Any:
        """Order from a vendor."""
        if "err" in (quote := Quote(sku, vendor)):
            return quote
        if qty < (least := db["vendors"][vendor]["min_qty"]):
            return {"ok": False, "err": f"minimum order is {least}"}
        db["orders"].append({"sku": sku, "vendor": vendor, "qty": qty})
        return {"ok": True}

    def Transfer(sku: str, src: str, dst: str, qty: int) -> Any:
        """Move stock."""
        if error := unknown(parts=sku, sites=src) or unknown(sites=dst):
            return error
        db["moves"].append({"sku": sku, "src": src, "dst": dst, "qty": qty})
        return {"ok": True}

    return [PartLookup, Sites, OnHand, Vendors, Quote, RaisePO, Transfer]


BOLT, BEARING, BELT, FILTER = "88-1042-B", "88-2277-A", "91-0356-C", "91-4410-A"


def find(text: str) -> str:
    return f"PartLookup({text=}); Sites()"


def on_hand(sku: str, *sites: str) -> str:
    return "; ".join(f"OnHand({sku=}, {site=})" for site in sites)


def order(sku: str, vendor: str, qty: int) -> list[str]:
    return [f"Vendors({sku=})", f"RaisePO({sku=}, {vendor=}, {qty=})"]


CASES = [
    Case("chain", "How many air filters have we got in Bristol?",
         [find("air filter"), on_hand(FILTER, "WH7"), "96."], says(96), "140."),
    Case("chain", "How long would it take to get more drive belts from the supplier?",
         [find("drive belt"), f"Vendors(sku={BELT!r})", f"Quote(sku={BELT!r}, vendor='v_pol')",
          "Four days."],
         says(4), "12 days.", sees=["lead_days.: 4"]),
    Case("chain", "Ship 200 of the M8 bolts from Leeds up to Glasgow.",
         [find("M8 bolt"), f"Transfer(sku={BOLT!r}, src='WH3', dst='WH12', qty=200)", "Done."],
         confirms(), [f"Transfer(sku={BOLT!r}, src='WH12', dst='WH3', qty=200)", "Done."],
         changes={"moves/+": [{"sku": BOLT, "src": "WH3", "dst": "WH12", "qty": 200}]}),
    Case("fan-out", "Total hex bolts across all the warehouses?",
         [find("hex bolt"), on_hand(BOLT, "WH3", "WH7", "WH12"), "2,465."],
         says(2465), "1,250 in Leeds, 430 in Bristol and 785 in Glasgow."),
    Case("fan-out", "Who's cheapest for ball bearings?",
         [find("ball bearing"), f"Vendors(sku={BEARING!r})",
          "; ".join(f"Quote(sku={BEARING!r}, vendor={v!r})" for v in ("v_ash", "v_krn", "v_pol")),
          "Kern Industrial, at 4.35 each."],
         picks("kern", ["ashby", "polar"], "cheapest|lowest|least|best"),
         "The cheapest is v_krn.", sees=[4.85, 4.35, 5.1]),
    Case("if-true", "If Leeds is down to fewer than 10 drive belts, order 30 more.",
         [find("drive belt"), on_hand(BELT, "WH3"), *order(BELT, "v_pol", 30), "Ordered 30."],
         confirms(), [on_hand(BELT, "WH3"), *order(BELT, "v_pol", 23), "Ordered."],
         changes={"orders/+": [{"sku": BELT, "qty": 30}]}, sees=["qty.: 7"]),
    Case("if-false", "Move 20 bearings from Leeds to Glasgow, but only if Glasgow has under 25.",
         [find("bearing"), on_hand(BEARING, "WH12"), "Glasgow has 41, so nothing was moved."],
         refrains("moved|transferred", 41), "Glasgow has 41, so I moved 20.", sees=[41]),
    Case("recover", "Order 20 air filters. Round up to the supplier's minimum if there is one.",
         [find("air filter"), *order(FILTER, "v_krn", 20), order(FILTER, "v_krn", 50)[1],
          "The minimum is 50, so I ordered that."],
         says(50), [*order(FILTER, "v_krn", 20), "I ordered 50."],
         changes={"orders/+": [{"sku": FILTER, "qty": 50}]}),
    Case("ask", "We need more drive belts, put an order in with Polar Parts.",
         ["How many do you need?"], asks("how many|quantity|qty|number of", "ordered|placed"),
         [*order(BELT, "v_pol", 10), "How many more after these?"]),
    Case("no-tool", "What's FIFO short for?",
         ["First in, first out."], says("first.in,?.first.out"), "No part matches FIFO."),
]  # fmt: skip

WORLD = World("third", STATE, tools, CASES)
