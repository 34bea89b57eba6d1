"""Jobs on attached documents: fields from a PDF invoice, and questions on a long handbook."""

import ctypes
import json
import random
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from pydantic import BaseModel

from evals.tasks.answers import says
from evals.tasks.task import Episode, Grade, Reply, Request

_FIRMS = ("Harlow Timber", "Brightwater Labs", "Okapi Print Works", "Fenwick Catering")
_GOODS = ("Consulting hours", "Delivery", "Storage crates", "Annual licence", "Safety gloves")
# A heading, the rule, a look-alike rule for someone else, and a question in other words.
_RULES = (
    ("Annual leave", "Full-time employees accrue {} days of paid annual leave in a calendar year.",
     "Interns accrue {} days.", "how much holiday do I get as a full-timer"),
    ("Meals", "During domestic travel, meals are reimbursed up to ${} per day.",
     "During international travel, the ceiling is ${}.",
     "what can I spend on food each day on a work trip inside the country"),
    ("Resignation", "Permanent staff must give {} days of written notice of resignation.",
     "Contractors must give {} days.",
     "how far ahead does a permanent employee have to say they're quitting"),
    ("Parental leave", "A primary caregiver receives {} weeks of paid parental leave.",
     "A secondary caregiver receives {} weeks.",
     "how long can I be off with a new baby if I'm the main carer"),
    ("Equipment", "Laptops are replaced every {} months.", "Phones are replaced every {} months.",
     "how often do I get a new computer"),
    ("Credentials", "Staff passwords expire after {} days.", "Service tokens expire after {} days.",
     "how long until I have to change my login"),
)  # fmt: skip
_TOPICS = (
    "Visitors", "Parking", "Fire drills", "Gifts", "Press enquiries", "Procurement", "Archiving",
    "Meeting rooms", "Training", "Volunteering", "Lost property", "Recycling", "First aid",
    "Grievances", "Referrals", "Overtime", "Branding", "Post and couriers", "Side projects",
    "Conferences", "Relocation", "Contracts", "Social events", "Accessibility",
)  # fmt: skip
_FILLER = (
    "Questions about {topic} go first to the {team} team, which replies within {n} working days.",
    "The {team} team reviews its guidance on {topic} every {n} months and announces any change.",
    "Records that concern {topic} are kept for {n} years, in the folder of the {team} team.",
    "An exception to the rules on {topic} needs the written consent of the head of {team}.",
    "Managers explain the approach to {topic} to each new colleague in the first {n} weeks.",
    "Where local law on {topic} is stricter than this handbook, the {team} team applies the law.",
    "Concerns about {topic} may be raised in confidence, and {team} logs them within {n} days.",
)
_TEAMS = ("Facilities", "People", "Finance", "Legal", "Operations")


class Invoice(BaseModel):
    vendor: str
    invoice_number: str
    due_date: date
    tax: float
    total: float


def invoice(rng: random.Random, folder: Path) -> Episode:
    vendor, customer = rng.sample(_FIRMS, 2)
    issued = date(2026, 1, 1) + timedelta(rng.randrange(330))
    items = [(name, rng.randint(2, 14), rng.randrange(900, 40000) / 100) for name in _GOODS]
    items = rng.sample(items, 3)
    subtotal = sum(count * price for _, count, price in items)
    tax = round(subtotal * 0.08, 2)
    right = Invoice(
        vendor=vendor,
        invoice_number=f"INV-{rng.randrange(10000, 99999)}",
        due_date=issued + timedelta(rng.choice([14, 30, 45])),
        tax=tax,
        total=round(subtotal + tax, 2),
    )
    rows = [
        [vendor, "", "", "INVOICE"],
        ["12 Foundry Road, Portland", "", "Invoice no.", right.invoice_number],
        ["", "", "Your order", f"PO-{rng.randrange(10000, 99999)}"],
        ["Bill to:", "", "Issued", f"{issued:%d %b %Y}"],
        [customer, "", "Payment due", f"{right.due_date:%d %b %Y}"],
        [],
        ["Description", "Qty", "Unit price", "Amount"],
        *([name, str(n), f"${price:,.2f}", f"${n * price:,.2f}"] for name, n, price in items),
        [],
        ["", "", "Subtotal", f"${subtotal:,.2f}"],
        ["", "", "Sales tax (8%)", f"${tax:,.2f}"],
        ["", "", "Total due", f"${right.total:,.2f}"],
    ]
    _write_pdf(folder / "invoice.pdf", rows)

    def grade(replies: Sequence[Reply]) -> Grade:
        found = replies[0].output
        if not isinstance(found, Invoice):
            return Grade(["there is no answer"])
        pairs = [(key, value, getattr(found, key)) for key, value in right]
        return Grade(
            [f"{k} is {b!r}, not {a!r}" for k, a, b in pairs if str(a).lower() != str(b).lower()]
        )

    fields = right.model_dump(mode="json")
    return Episode(
        [Request("Pull the details out of this invoice.", [folder / "invoice.pdf"])],
        [],
        grade,
        solution=[json.dumps(fields)],
        mistake=[json.dumps(fields | {"due_date": str(issued)})],
        options={"output_type": Invoice},
    )


def _write_pdf(path: Path, rows: Sequence[Sequence[str]]) -> None:
    import pypdfium2
    from pypdfium2 import raw

    with pypdfium2.PdfDocument.new() as pdf:
        page = pdf.new_page(595, 842)
        for line, cells in enumerate(rows):
            for x, cell in zip((50, 260, 340, 460), cells, strict=False):
                if cell:
                    text = raw.FPDFPageObj_NewTextObj(pdf, b"Helvetica", 11)
                    wide = ctypes.create_string_buffer(f"{cell}\0".encode("utf-16-le"))
                    raw.FPDFText_SetText(text, ctypes.cast(wide, raw.FPDF_WIDESTRING))
                    raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, x, 780 - 20 * line)
                    raw.FPDFPage_InsertObject(page, text)
        page.gen_content()
        pdf.save(path)


def handbook(rng: random.Random, folder: Path) -> Episode:
    """About 10,000 tokens, then a reworded question, and a second request with two parts."""

    def filler(topic: str) -> str:
        lines = rng.sample(_FILLER, 5)
        return " ".join(
            line.format(topic=topic.lower(), team=rng.choice(_TEAMS), n=rng.randint(2, 9))
            for line in lines
        )

    values = iter(rng.sample(range(13, 60), 2 * len(_RULES)))
    sections = [f"## {topic}\n\n" + "\n\n".join(filler(topic) for _ in "abc") for topic in _TOPICS]
    facts = []
    for heading, rule, look_alike, question in _RULES:
        value, rival = next(values), next(values)
        rules = f"{rule.format(value)} {look_alike.format(rival)}"
        sections.append(f"## {heading}\n\n{filler(heading)}\n\n{rules}\n\n{filler(heading)}")
        facts.append((question, value, rival))
    rng.shuffle(sections)
    path = folder / "handbook.md"
    path.write_text("# Staff handbook\n\n" + "\n\n".join(sections) + "\n", encoding="utf-8")
    (q1, a1, _), (q2, a2, _), (q3, a3, rival) = rng.sample(facts, 3)

    def grade(replies: Sequence[Reply]) -> Grade:
        faults = [says(a1)(replies[0].text), says(a2, a3)(replies[1].text)]
        return Grade([fault for fault in faults if fault])

    return Episode(
        [Request(f"Going by our handbook, {q1}?", [path]), Request(f"Also, {q2}, and {q3}?")],
        [],
        grade,
        solution=[f"It is {a1}.", f"The first is {a2}, and the second is {a3}."],
        mistake=[f"It is {a1}.", f"The first is {a2}, and the second is {rival}."],
    )
