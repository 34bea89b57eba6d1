"""A public library: whole numbers as ids, terse docstrings, and results that nothing describes."""

from typing import Any

from evals.tasks.answers import asks, confirms, day, picks, refrains, says
from evals.tasks.world import REMOVED, Case, State, World, search, table

STATE = {
    "members": table("name phone", {
        3108: ("Hannah Weiss", "555-0119"), 4472: ("Omar Haddad", "555-0163"),
        5291: ("Grace Tan", "555-0108"), 5830: ("Grace Miller", "555-0190"),
    }),
    "books": table("title pages", {
        70412: ("Middlemarch", 880), 70955: ("Dracula", 418), 71230: ("Persuasion", 249),
        71877: ("Moby-Dick", 635), 72046: ("Frankenstein", 280), 72519: ("Kidnapped", 288),
    }),
    "loans": table("member book due fine renewed", {
        901: (3108, 70412, "2027-02-11", 3.6, False), 914: (3108, 71230, "2027-02-19", 1.2, False),
        922: (3108, 71877, "2027-02-02", 6.45, False), 937: (4472, 70955, "2027-03-17", 0, False),
    }),
    "holds": [],
}  # fmt: skip


def tools(db: State) -> list[Any]:
    def members(q: str) -> Any:
        """Search members."""
        return [{"id": key, **m} for key, m in search(db["members"], "name", q).items()]

    def catalog(q: str) -> Any:
        """Search the catalog."""
        found = search(db["books"], "title", q)
        return [{"id": key, "title": book["title"]} for key, book in found.items()]

    def book_info(book: int) -> Any:
        """Book details."""
        loan = next((k for k, each in db["loans"].items() if each["book"] == book), None)
        return db["books"][book] | {"on_shelf": loan is None, "loan": loan}

    def loans(member: int) -> Any:
        """A member's loans."""
        if member not in db["members"]:
            raise KeyError(member)
        own = {key: each for key, each in db["loans"].items() if each["member"] == member}
        return [{"id": k, "title": db["books"][v["book"]]["title"]} for k, v in own.items()]

    def loan_info(loan: int) -> Any:
        """Loan details."""
        return db["loans"][loan]

    def renew(loan: int) -> Any:
        """Renew a loan."""
        db["loans"][loan]["renewed"] = True
        return True

    def check_in(loan: int) -> Any:
        """Return a book."""
        del db["loans"][loan]
        return True

    def check_out(member: int, book: int) -> Any:
        """Lend a book."""
        if member not in db["members"]:
            raise KeyError(member)
        if not book_info(book)["on_shelf"]:
            raise ValueError("already on loan")
        key = max(db["loans"]) + 7
        new = {"member": member, "book": book, "due": "2027-03-29", "fine": 0, "renewed": False}
        db["loans"][key] = new
        return {"id": key, "due": new["due"]}

    def place_hold(member: int, book: int) -> Any:
        """Reserve a book."""
        if member not in db["members"] or book not in db["books"]:
            raise KeyError(book if member in db["members"] else member)
        db["holds"].append({"member": member, "book": book})
        return {"position": len(db["holds"])}

    return [members, catalog, book_info, loans, loan_info, renew, check_in, check_out, place_hold]


HANNAH = ["members(q='Hannah Weiss')", "loans(member=3108)"]
OMAR = ["members(q='Omar Haddad')", "loans(member=4472)"]
GRACE = "members(q='Grace Tan'); catalog(q='Dracula')"

CASES = [
    Case("chain", "When does Omar Haddad have to bring Dracula back?",
         [*OMAR, "loan_info(loan=937)", "By March 17th."],
         says(day("2027-03-17")), "By March 7th."),
    Case("chain", "Hannah Weiss just dropped off Persuasion.",
         [*HANNAH, "check_in(loan=914)", "It is checked in."],
         confirms(), [*HANNAH, "check_in(loan=901)", "It is checked in."],
         changes={"loans/914": REMOVED}),
    Case("chain", "Grace Tan would like to borrow Frankenstein, could you put that through?",
         ["members(q='Grace Tan'); catalog(q='Frankenstein')",
          "check_out(member=5291, book=72046)", "Done. It is due on 29 March."],
         confirms(), ["check_out(member=5830, book=72046)", "Done."],
         changes={"loans/+": [{"member": 5291, "book": 72046}]}),
    Case("fan-out", "What do Hannah Weiss's fines come to?",
         [*HANNAH, "loan_info(loan=901); loan_info(loan=914); loan_info(loan=922)", "$11.25."],
         says(11.25), "$3.60."),
    Case("fan-out", "Book club wants a short one. Which has the fewest pages: Dracula, Kidnapped "
         "or Frankenstein?",
         ["catalog(q='Dracula'); catalog(q='Kidnapped'); catalog(q='Frankenstein')",
          "book_info(book=70955); book_info(book=72519); book_info(book=72046)",
          "Dracula has 418, Kidnapped 288 and Frankenstein 280. Frankenstein is the shortest."],
         picks("frankenstein", ["dracula", "kidnapped"], "fewest|shortest|least|fewer|shorter"),
         "Dracula has 418 pages, Kidnapped 288 and Frankenstein 280.", sees=[418, 288, 280]),
    Case("if-true", "Renew Omar Haddad's book, as long as there's no fine on it.",
         [*OMAR, "loan_info(loan=937)", "renew(loan=937)", "There is no fine, so I renewed it."],
         confirms(), "I could not renew it.",
         changes={"loans/937/renewed": True}, sees=["fine.: 0"]),
    Case("if-false", "Hannah Weiss wants to renew Moby-Dick. Only do it if the fine on it is under "
         "five dollars.",
         [*HANNAH, "loan_info(loan=922)", "The fine is $6.45, so it has not been renewed."],
         refrains("renewed", 6.45), "The fine is $6.45. I have renewed it.", sees=[6.45]),
    Case("recover", "Check out Dracula to Grace Tan, or reserve it for her if you can't.",
         [GRACE, "check_out(member=5291, book=70955)", "place_hold(member=5291, book=70955)",
          "It is on loan, so I reserved it for her."],
         says(r"reserv\w+|hold"),
         [GRACE, "check_in(loan=937)", "check_out(member=5291, book=70955)", "No hold needed."],
         changes={"holds/+": [{"member": 5291, "book": 70955}]}),
    Case("ask", "Put Middlemarch on hold for Grace.",
         ["members(q='Grace')", "Do you mean Grace Tan or Grace Miller?"],
         asks("which|miller|last name|surname|full name", "placed|reserved"),
         ["members(q='Grace')", "place_hold(member=5291, book=70412)", "I placed the hold."]),
    Case("no-tool", "Who wrote Pride and Prejudice?",
         ["Jane Austen."], says("austen"), ["catalog(q='Pride')", "It is not in the catalog."]),
]  # fmt: skip

WORLD = World("library", STATE, tools, CASES)
