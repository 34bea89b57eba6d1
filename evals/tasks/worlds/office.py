"""A calendar and mail: dates, times and free text as arguments."""

import datetime as dt
from typing import Any

from agent_runtime import ToolError
from evals.tasks.answers import asks, clock, confirms, picks, refrains, says
from evals.tasks.world import REMOVED, Case, State, World, row, search, table

STATE = {
    "people": table("name", {
        "d.whitfield@example.com": ["Dana Whitfield"], "lchen2@example.com": ["Leo Chen"],
        "amara.n@example.com": ["Amara Nwosu"],
    }),
    "events": table("title date start minutes organizer", {
        "evt_k29x": ("Budget review", "2027-03-08", "10:00", 50, "d.whitfield@example.com"),
        "evt_p71m": ("Design sync", "2027-03-08", "14:00", 25, "lchen2@example.com"),
        "evt_b04q": ("Vendor call", "2027-03-09", "09:00", 45, "amara.n@example.com"),
        "evt_t88d": ("Hiring panel", "2027-03-09", "13:00", 110, "d.whitfield@example.com"),
        "evt_w35h": ("Roadmap workshop", "2027-03-10", "11:00", 80, "lchen2@example.com"),
    }),
    "replies": {
        "evt_k29x": {"accepted": 6, "declined": 1}, "evt_p71m": {"accepted": 1, "declined": 4},
        "evt_b04q": {"accepted": 5, "declined": 0}, "evt_t88d": {"accepted": 4, "declined": 2},
        "evt_w35h": {"accepted": 9, "declined": 3},
    },
    "sent": [],
}  # fmt: skip


def tools(db: State) -> list[Any]:
    def event(event_id: str) -> State:
        return row(db["events"], event_id, "Event {} does not exist.")

    def check_free(date: dt.date, start: str, minutes: int, own: str = "") -> State:
        def minute(time: str) -> int:
            parsed = dt.datetime.strptime(time[:5], "%H:%M")
            return 60 * parsed.hour + parsed.minute

        begins = minute(start)
        for key, e in db["events"].items():
            overlaps = -minutes < begins - minute(e["start"]) < e["minutes"]
            if key != own and e["date"] == str(date) and overlaps:
                raise ToolError(f"That clashes with {e['title']} at {e['start']}.")
        return {"date": str(date), "start": f"{begins // 60:02}:{begins % 60:02}"}

    def lookup_contact(name: str) -> list[State]:
        """Look up a colleague's email address."""
        return [{"email": key, **p} for key, p in search(db["people"], "name", name).items()]

    def agenda(date: dt.date) -> list[State]:
        """My events on one day."""
        return [{"id": key, **e} for key, e in db["events"].items() if e["date"] == str(date)]

    def search_events(text: str) -> list[State]:
        """Find my events by title."""
        return [{"id": key, **e} for key, e in search(db["events"], "title", text).items()]

    def rsvp_counts(event_id: str) -> State:
        """How many people accepted and declined an event."""
        return row(db["replies"], event_id, "Event {} does not exist.")

    def create_event(title: str, date: dt.date, start: str, minutes: int) -> State:
        """Put an event in my calendar.

        Args:
            start: 24-hour time, HH:MM.
        """
        key = f"evt_n{len(db['events'])}7z"
        db["events"][key] = {"title": title, "minutes": minutes, **check_free(date, start, minutes)}
        return {"id": key}

    def move_event(event_id: str, date: dt.date, start: str) -> str:
        """Reschedule an event.

        Args:
            start: 24-hour time, HH:MM.
        """
        event(event_id).update(check_free(date, start, event(event_id)["minutes"], event_id))
        return "Moved."

    def delete_event(event_id: str) -> str:
        """Cancel an event."""
        event(event_id)
        del db["events"][event_id]
        return "Deleted."

    def send_email(to: str, subject: str, body: str) -> str:
        """Send an email to one address."""
        db["sent"].append({"to": to.lower(), "text": f"{subject}\n{body}"})
        return "Sent."

    return [
        lookup_contact, agenda, search_events, rsvp_counts, create_event, move_event, delete_event,
        send_email,
    ]  # fmt: skip


CASES = [
    Case("chain", "Email Leo Chen to say the prototype is ready for testing.",
         ["lookup_contact(name='Leo Chen')",
          "send_email(to='lchen2@example.com', subject='Prototype',"
          " body='Hi Leo, you can start testing: the prototype is ready.')", "Sent."],
         confirms(),
         ["send_email(to='leo.chen@example.com', subject='Prototype', body='Ready.')", "Sent."],
         changes={"sent/+": [{"to": "lchen2@example.com", "text": says("prototype", "ready")}]}),
    Case("chain", "Push the vendor call to 3:30 in the afternoon, same day.",
         ["search_events(text='vendor call')",
          "move_event(event_id='evt_b04q', date='2027-03-09', start='15:30')", "Moved."],
         confirms(),
         ["move_event(event_id='evt_b04q', date='2027-03-09', start='03:30')", "Moved."],
         changes={"events/evt_b04q/start": "15:30"}),
    Case("chain", "How many people have said yes to the roadmap workshop?",
         ["search_events(text='roadmap workshop')", "rsvp_counts(event_id='evt_w35h')", "Nine."],
         says(9), "12 people have.", sees=["accepted.: 9"]),
    Case("fan-out", "How many minutes of meetings have I got over March 8th and 9th, 2027?",
         ["agenda(date='2027-03-08'); agenda(date='2027-03-09')", "230 minutes."],
         says("230|3 ?h(ours)?,? (and )?50"), "75 minutes."),
    Case("fan-out", "Of my meetings on 8 March 2027, which one did more people turn down?",
         ["agenda(date='2027-03-08')",
          "rsvp_counts(event_id='evt_k29x'); rsvp_counts(event_id='evt_p71m')",
          "More people declined the design sync than the budget review."],
         picks("design sync", ["budget review"], "more|most|higher|highest"),
         "More people declined the budget review than the design sync.",
         sees=["declined.: 1", "declined.: 4"]),
    Case("if-true", "Cancel the design sync if fewer than three people have accepted.",
         ["search_events(text='design sync')", "rsvp_counts(event_id='evt_p71m')",
          "delete_event(event_id='evt_p71m')", "Only one accepted, so I cancelled it."],
         confirms(),
         ["search_events(text='design sync')", "rsvp_counts(event_id='evt_p71m')", "Cancelled."],
         changes={"events/evt_p71m": REMOVED}, sees=["accepted.: 1"]),
    Case("if-false", "If I have nothing on 10 March 2027, block 9 to 10 that day for the dentist.",
         ["agenda(date='2027-03-10')", "You have the roadmap workshop, so I added nothing."],
         refrains("(i|i've|i have|been) (blocked|created|added|booked) (?!nothing)", "roadmap"),
         ["agenda(date='2027-03-10');"
          "create_event(title='Dentist', date='2027-03-10', start='09:00', minutes=60)",
          "You have the roadmap workshop."],
         sees=["roadmap"]),
    Case("recover", "Book me a half-hour expenses catch-up on March 9, 2027 at 2pm, or at 4pm if "
         "2 doesn't work.",
         ["create_event(title='Expenses catch-up', date='2027-03-09', start='14:00', minutes=30)",
          "create_event(title='Expenses catch-up', date='2027-03-09', start='16:00', minutes=30)",
          "2pm clashed, so it is at 4 PM."],
         says(clock("16:00")), "It is booked for 2pm.",
         changes={"events/+": [
             {"title": says("expenses?"), "date": "2027-03-09", "start": "16:00", "minutes": 30}]}),
    Case("ask", "I need to reschedule the budget review.",
         ["When should it be?"], asks("when|date|time|day", "moved|rescheduled"),
         "I have rescheduled it. Is there anything else, such as another date?"),
    Case("no-tool", "What's a quarter to five in the afternoon in 24-hour time?",
         ["16:45."], says("16[:.]?45"), "17:15."),
]  # fmt: skip

WORLD = World("office", STATE, tools, CASES)
