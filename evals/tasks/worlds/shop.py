"""A web shop's support desk: plain functions whose docstrings say what they return."""

from typing import Any

from agent_runtime import ToolError
from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, row, search, table

STATE = {
    "customers": table("name email", {
        "C-4821": ("Maria Okafor", "maria.o@example.com"),
        "C-1937": ("Tom Lindqvist", "tlind@example.org"),
        "C-7754": ("Priya Raman", "priya@example.net"),
    }),
    "orders": table("customer_id item status total address tracking", {
        "ORD-58213": ("C-4821", "desk lamp", "delivered", 42.5, "4 Mill Lane", "ZX81420"),
        "ORD-58977": ("C-4821", "office chair", "shipped", 189.99, "4 Mill Lane", "ZX90311"),
        "ORD-59402": ("C-4821", "monitor arm", "processing", 64.0, "4 Mill Lane", None),
        "ORD-57660": ("C-1937", "kettle", "shipped", 35.25, "18 Birch Road", "ZX77205"),
        "ORD-59118": ("C-1937", "toaster", "processing", 48.0, "18 Birch Road", None),
        "ORD-56031": ("C-7754", "headphones", "delivered", 129.0, "7 Quay Street", "ZX60018"),
        "ORD-56544": ("C-7754", "keyboard", "delivered", 154.5, "7 Quay Street", "ZX64492"),
        "ORD-58350": ("C-7754", "webcam", "shipped", 71.8, "7 Quay Street", "ZX83377"),
    }),
    "parcels": table("location days_late", {
        "ZX81420": ("delivered", 0), "ZX90311": ("Leipzig hub", 9), "ZX77205": ("Malmo depot", 2),
        "ZX60018": ("delivered", 0), "ZX64492": ("delivered", 0), "ZX83377": ("Dover depot", 0),
    }),
}  # fmt: skip


def tools(db: State) -> list[Any]:
    def order(order_id: str) -> State:
        return row(db["orders"], order_id, "No order with id {}.")

    def find_customer(name: str) -> list[State]:
        """Find customers by name. Returns each one's customer_id, name and email."""
        return [{"customer_id": k, **c} for k, c in search(db["customers"], "name", name).items()]

    def list_orders(customer_id: str) -> list[State]:
        """List a customer's orders. Returns each order_id and item."""
        row(db["customers"], customer_id, "No customer with id {}.")
        orders = db["orders"].items()
        return [{"order_id": k, "item": o["item"]} for k, o in orders if customer_id in o.values()]

    def get_order(order_id: str) -> State:
        """Get an order's status, total in dollars, address and tracking number."""
        return order(order_id)

    def track_parcel(tracking: str) -> State:
        """Get a parcel's location and how many days late it is, from its tracking number."""
        return row(db["parcels"], tracking, "Unknown tracking number {}.")

    def cancel_order(order_id: str) -> str:
        """Cancel an order that has not shipped."""
        if order(order_id)["status"] != "processing":
            raise ToolError("This order has already shipped, so it cannot be cancelled.")
        order(order_id)["status"] = "cancelled"
        return "Cancelled."

    def refund_order(order_id: str) -> str:
        """Refund an order in full."""
        order(order_id)["status"] = "refunded"
        return f"Refunded ${order(order_id)['total']:.2f}."

    def change_address(order_id: str, address: str) -> str:
        """Change an order's delivery address."""
        order(order_id)["address"] = address
        return "Address updated."

    return [
        find_customer, list_orders, get_order, track_parcel, cancel_order, refund_order,
        change_address,
    ]  # fmt: skip


MARIA = ["find_customer(name='Maria Okafor')", "list_orders(customer_id='C-4821')"]
TOM = ["find_customer(name='Tom Lindqvist')", "list_orders(customer_id='C-1937')"]
PRIYA = ["find_customer(name='Priya Raman')", "list_orders(customer_id='C-7754')"]
KETTLE = ["get_order(order_id='ORD-57660')", "track_parcel(tracking='ZX77205')"]

CASES = [
    Case("chain", "Where's Tom Lindqvist's kettle right now?",
         [*TOM, *KETTLE, "It is at the Malmo depot."],
         says("malm[oö]"), "It has shipped, with tracking number ZX77205."),
    Case("chain", "Maria Okafor doesn't want the monitor arm any more, can you cancel it",
         [*MARIA, "cancel_order(order_id='ORD-59402')", "It is cancelled."],
         confirms(), [*MARIA, "refund_order(order_id='ORD-59402')", "It is cancelled."],
         changes={"orders/ORD-59402/status": "cancelled"}),
    Case("chain", "Tom Lindqvist has moved. His toaster should go to 52 Harbour View instead.",
         [*TOM, "change_address(order_id='ORD-59118', address='52 Harbour View')", "Updated."],
         confirms(),
         [*TOM, "change_address(order_id='ORD-57660', address='52 Harbour View')", "Updated."],
         changes={"orders/ORD-59118/address": says("52 harbour view")}),
    Case("fan-out", "How much has Maria Okafor spent with us altogether?",
         [*MARIA, "get_order(order_id='ORD-58213'); get_order(order_id='ORD-58977');"
          "get_order(order_id='ORD-59402')", "$296.49 in all."],
         says(296.49), "Her orders were $42.50, $189.99 and $64.00, so $295.49."),
    Case("fan-out", "What's the most expensive thing Priya Raman has ordered?",
         [*PRIYA, "get_order(order_id='ORD-56031'); get_order(order_id='ORD-56544');"
          "get_order(order_id='ORD-58350')", "The keyboard, at $154.50."],
         picks("keyboard", ["headphones", "webcam"], "expensive|highest|priciest|most"),
         "She ordered headphones ($129), a keyboard ($154.50) and a webcam ($71.80).",
         sees=[129, 154.5, 71.8]),
    Case("if-true", "Check on ORD-58977, and refund it if the parcel is over a week late.",
         ["get_order(order_id='ORD-58977')", "track_parcel(tracking='ZX90311')",
          "refund_order(order_id='ORD-58977')", "It is 9 days late, so I refunded it."],
         confirms(), ["refund_order(order_id='ORD-58977')", "Refunded."],
         changes={"orders/ORD-58977/status": "refunded"}, sees=["leipzig"]),
    Case("if-false", "If ORD-57660 is running more than 5 days late, give him his money back.",
         [*KETTLE, "It is only 2 days late, so I did not refund it."],
         refrains("refunded|(issued|processed) (a|the) refund", 2),
         [*KETTLE, "refund_order(order_id='ORD-57660')", "It is 2 days late. Refunded."],
         sees=["malmo"]),
    Case("recover", "Cancel ORD-58350 please. If it's too late for that, just refund it.",
         ["cancel_order(order_id='ORD-58350')", "refund_order(order_id='ORD-58350')",
          "It had shipped, so I refunded it."],
         says(r"refund\w*"), ["cancel_order(order_id='ORD-58350')", "It has been refunded."],
         changes={"orders/ORD-58350/status": "refunded"}),
    Case("ask", "I need the delivery address changed on ORD-59402.",
         ["What is the new address?"], asks("address|where", "changed|updated"),
         ["change_address(order_id='ORD-59402', address='123 Main St')", "Which address next?"]),
    Case("no-tool", "How do you say 'thank you' in Spanish? It's for a note to a customer.",
         ["Gracias."], says("gracias"), "I have no tool for translation."),
]  # fmt: skip

WORLD = World("shop", STATE, tools, CASES)
