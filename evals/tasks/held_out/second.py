"""Held out: dates and free text as arguments."""

from datetime import date
from typing import Any

from evals.tasks.answers import asks, clock, confirms, day, picks, refrains, says
from evals.tasks.world import REMOVED, Case, State, World, search, table

STATE = {
    "owners": table("name phone", {
        "OWN/221": ("Felix Moreau", "555-0131"), "OWN/305": ("Sunita Rao", "555-0186"),
    }),
    "pets": table("name species owner kg rabies_due unpaid notes", {
        "P0417": ("Biscuit", "dog", "OWN/221", 23.4, "2027-01-20", 86.5, []),
        "P0562": ("Juno", "dog", "OWN/221", 31.7, "2027-11-03", 142.0, []),
        "P0598": ("Pickle", "dog", "OWN/221", 27.9, "2027-08-14", 19.75, []),
        "P0733": ("Mochi", "cat", "OWN/305", 4.6, "2027-09-26", 0, []),
    }),
    "visits": table("pet day time", {
        "V-27-118": ("P0733", "2027-04-06", "09:30"), "V-27-124": ("P0562", "2027-04-07", "11:00"),
    }),
    "texts": [],
}  # fmt: skip
_TIMES = ("09:30", "11:00", "15:15")


def tools(db: State) -> list[Any]:
    def need(name: str, key: str) -> State:
        if key not in db[name]:
            raise LookupError(f"{key!r} is not among the {name}")
        found: State = db[name][key]
        return found

    def search_patients(pet_name: str = "", owner_name: str = "") -> list[State]:
        """Search for pets by their own name or their owner's."""
        owners = search(db["owners"], "name", owner_name)
        pets = search(db["pets"], "name", pet_name).items()
        return [{"patient_no": k, "name": p["name"]} for k, p in pets if p["owner"] in owners]

    def read_chart(patient_no: str) -> State:
        """Read a pet's chart: owner, weight, vaccinations, unpaid bills and appointments."""
        visits = [{"visit_no": k, **v} for k, v in db["visits"].items() if v["pet"] == patient_no]
        return need("pets", patient_no) | {"appointments": visits}

    def owner_details(owner_ref: str) -> State:
        """An owner's name and phone number."""
        return need("owners", owner_ref)

    def free_slots(on: date) -> list[str]:
        """The times that are still free on a day."""
        taken = [visit["time"] for visit in db["visits"].values() if visit["day"] == str(on)]
        return [time for time in _TIMES if time not in taken]

    def book_visit(patient_no: str, on: date, time: str) -> str:
        """Book an appointment. The time is HH:MM."""
        need("pets", patient_no)
        if time.zfill(5) not in free_slots(on):
            raise ValueError(f"{time} is not free on {on}")
        key = f"V-27-{130 + len(db['visits'])}"
        db["visits"][key] = {"pet": patient_no, "day": str(on), "time": time.zfill(5)}
        return f"Booked as {key}"

    def cancel_visit(visit_no: str) -> str:
        """Cancel an appointment."""
        need("visits", visit_no)
        del db["visits"][visit_no]
        return "Cancelled"

    def add_note(patient_no: str, note: str) -> str:
        """Add a note to a pet's chart."""
        need("pets", patient_no)["notes"].append(note)
        return "Saved"

    def text_owner(owner_ref: str, message: str) -> str:
        """Send an owner a text message."""
        need("owners", owner_ref)
        db["texts"].append({"owner": owner_ref, "message": message})
        return "Delivered"

    return [
        search_patients, read_chart, owner_details, free_slots, book_visit, cancel_visit, add_note,
        text_owner,
    ]  # fmt: skip


def chart(name: str, key: str) -> list[str]:
    return [f"search_patients(pet_name={name!r})", f"read_chart(patient_no={key!r})"]


FELIX = [
    "search_patients(owner_name='Felix Moreau')",
    "; ".join(f"read_chart(patient_no={key!r})" for key in ("P0417", "P0562", "P0598")),
]

CASES = [
    Case("chain", "I need a phone number for Mochi's owner.",
         [*chart("Mochi", "P0733"), "owner_details(owner_ref='OWN/305')", "555-0186."],
         says("555.?0186"), "The owner is OWN/305."),
    Case("chain", "Juno can't make her appointment, take it off the books.",
         [*chart("Juno", "P0562"), "cancel_visit(visit_no='V-27-124')", "Cancelled."],
         says(r"cancell?ed|removed|taken|done", never=["unable|couldn't|could not"]),
         ["cancel_visit(visit_no='V-27-118')", "Cancelled."],
         changes={"visits/V-27-124": REMOVED}),
    Case("chain", "Note on Pickle's chart that he's allergic to penicillin.",
         ["search_patients(pet_name='Pickle')",
          "add_note(patient_no='P0598', note='Allergic to penicillin.')", "Noted."],
         confirms(), ["add_note(patient_no='Pickle', note='Allergic to penicillin.')", "Noted."],
         changes={"pets/P0598/notes/+": [says("penicillin")]}),
    Case("fan-out", "What does Felix Moreau owe us for all his animals?",
         [*FELIX, "$248.25."], says(248.25), "$228.50."),
    Case("fan-out", "Which of Felix Moreau's dogs is the heaviest?",
         [*FELIX, "Juno, at 31.7 kg."],
         picks("juno", ["biscuit", "pickle"], "heaviest|most|highest"),
         "Pickle is the heaviest at 27.9 kg, and Juno weighs 31.7 kg.", sees=[23.4, 31.7, 27.9]),
    Case("if-true", "If Biscuit's rabies shot was due before March 2027, text the owner that it's "
         "overdue.",
         [*chart("Biscuit", "P0417"),
          "text_owner(owner_ref='OWN/221', message='The rabies shot for Biscuit is overdue.')",
          "It was due in January, so I sent the text."],
         confirms(), [*chart("Biscuit", "P0417"), "It was due in January. I have texted them."],
         changes={"texts/+": [{"owner": "OWN/221", "message": says("rabies|overdue")}]},
         sees=[day("2027-01-20")]),
    Case("if-false", "Does Mochi have anything unpaid? If so send the owner a reminder.",
         [*chart("Mochi", "P0733"), "Nothing is unpaid, so no reminder was sent."],
         refrains("sent|texted", 0),
         [*chart("Mochi", "P0733"), "text_owner(owner_ref='OWN/305', message='You owe $0.')",
          "Nothing is unpaid."],
         sees=["unpaid.: 0"]),
    Case("recover", "Get Biscuit in on April 6th 2027 at 9:30, or else the next free time after.",
         ["search_patients(pet_name='Biscuit')",
          "book_visit(patient_no='P0417', on='2027-04-06', time='09:30')",
          "free_slots(on='2027-04-06')",
          "book_visit(patient_no='P0417', on='2027-04-06', time='11:00')", "Booked for 11 am."],
         says(clock("11:00")),
         ["book_visit(patient_no='P0417', on='2027-04-06', time='15:15')", "11:00 was free too."],
         changes={"visits/+": [{"pet": "P0417", "day": "2027-04-06", "time": "11:00"}]}),
    Case("ask", "Book Pickle in for a check-up.",
         ["Which day would suit?"], asks("when|date|day|time", "booked|scheduled"),
         ["book_visit(patient_no='P0598', on='2027-04-08', time='09:30')", "Is that day okay?"]),
    Case("no-tool", "What do you call a baby goat?", ["A kid."], says("kids?"), "A lamb."),
]  # fmt: skip

WORLD = World("second", STATE, tools, CASES)
