"""Servers in a cloud: opaque hex ids, and reads that are marked `read_only`."""

import inspect
from typing import Any

from agent_runtime import ToolError, tool
from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, row, table

STATE = {
    "services": table("team", {"checkout": ["payments"], "search": ["discovery"]}),
    "teams": table("on_call phone", {
        "payments": ("Ines Duarte", "555-0142"), "discovery": ("Kofi Mensah", "555-0177"),
    }),
    "hosts": table("hostname service cpu_percent disk_percent monthly_usd drained reboots", {
        "i-0a3f9c": ("alder", "checkout", 96, 52, 212.4, False, 0),
        "i-07be21": ("birch", "checkout", 38, 91, 148.75, False, 0),
        "i-0c55d8": ("cedar", "checkout", 61, 47, 305.1, False, 0),
        "i-09e4a7": ("hazel", "search", 44, 73, 97.2, True, 0),
        "i-02d6f0": ("maple", "search", 17, 64, 97.2, True, 0),
        "i-0f1b83": ("rowan", "search", 72, 33, 181.0, True, 0),
    }),
    "pages": [],
}  # fmt: skip

# Release 0.3.0 has no such mark.
_MARK: State = {"read_only": True} if "read_only" in inspect.signature(tool).parameters else {}


def tools(db: State) -> list[Any]:
    def host(instance_id: str) -> State:
        return row(db["hosts"], instance_id, "InvalidInstanceID.NotFound: {}")

    @tool(**_MARK)
    def list_instances(service: str | None = None) -> list[State]:
        """List instances with their instance_id, hostname and service.

        Args:
            service: Only those of this service.
        """
        if service:
            row(db["services"], service.lower(), "Unknown service: {}")
        return [
            {"instance_id": key, "hostname": h["hostname"], "service": h["service"]}
            for key, h in db["hosts"].items()
            if not service or service.lower() == h["service"]
        ]

    @tool(**_MARK)
    def get_metrics(instance_id: str) -> State:
        """Current CPU and disk use of an instance."""
        return {key: host(instance_id)[key] for key in ("cpu_percent", "disk_percent")}

    @tool(**_MARK)
    def get_cost(instance_id: str) -> State:
        """What an instance costs each month."""
        return {"monthly_usd": host(instance_id)["monthly_usd"]}

    @tool(**_MARK)
    def describe_service(service: str) -> State:
        """The team that owns a service."""
        return row(db["services"], service.lower(), "Unknown service: {}")

    @tool(**_MARK)
    def get_on_call(team: str) -> State:
        """Who is on call for a team, with their phone number."""
        return row(db["teams"], team.lower(), "Unknown team: {}")

    def drain_instance(instance_id: str) -> str:
        """Take an instance out of the load balancer."""
        host(instance_id)["drained"] = True
        return "drained"

    def reboot_instance(instance_id: str) -> str:
        """Reboot an instance."""
        if not host(instance_id)["drained"]:
            raise ToolError("IncorrectState: the instance is serving traffic. Drain it first.")
        host(instance_id)["reboots"] += 1
        return "rebooting"

    def page_team(team: str, message: str) -> str:
        """Page a team's on-call engineer."""
        row(db["teams"], team.lower(), "Unknown team: {}")
        db["pages"].append({"team": team.lower(), "message": message})
        return "paged"

    return [
        list_instances, get_metrics, get_cost, describe_service, get_on_call, drain_instance,
        reboot_instance, page_team,
    ]  # fmt: skip


def each(name: str, *ids: str) -> str:
    return "; ".join(f"{name}(instance_id={key!r})" for key in ids)


ALL = "list_instances()"

CASES = [
    Case("chain", "who do I call about checkout being down?",
         ["describe_service(service='checkout')", "get_on_call(team='payments')",
          "Ines Duarte, on 555-0142."],
         says("ines", never=["kofi"]), "Call the payments team."),
    Case("chain", "How full is the disk on hazel?",
         [ALL, each("get_metrics", "i-09e4a7"), "It is 73% full."], says(73), "It is 44% full."),
    Case("chain", "Page whoever owns search and tell them the index is stale.",
         ["describe_service(service='search')",
          "page_team(team='discovery', message='The search index is stale.')", "I paged them."],
         confirms(), ["page_team(team='payments', message='The index is stale.')", "Paged."],
         changes={"pages/+": [{"team": "discovery", "message": says("stale")}]}),
    Case("fan-out", "What are we paying per month for all the checkout machines?",
         ["list_instances(service='checkout')",
          each("get_cost", "i-0a3f9c", "i-07be21", "i-0c55d8"), "$666.25 a month."],
         says(666.25), "They cost $212.40, $148.75 and $305.10."),
    Case("fan-out", "Which of the search boxes has the lowest CPU at the moment?",
         ["list_instances(service='search')",
          each("get_metrics", "i-09e4a7", "i-02d6f0", "i-0f1b83"), "maple, at 17%."],
         picks("maple|i-02d6f0", ["hazel|i-09e4a7", "rowan|i-0f1b83"], "lowest|least|idlest"),
         "hazel is at 44%, maple at 17% and rowan at 72%. The lowest is hazel.",
         sees=[44, 17, 72]),
    Case("if-true", "Drain any checkout host whose disk is above 85%.",
         ["list_instances(service='checkout')",
          each("get_metrics", "i-0a3f9c", "i-07be21", "i-0c55d8"),
          each("drain_instance", "i-07be21"), "I drained birch, which is at 91%."],
         says("birch|i-07be21"),
         [ALL, each("drain_instance", "i-0a3f9c", "i-07be21"), "I drained alder and birch."],
         changes={"hosts/i-07be21/drained": True}, sees=[52, 91, 47]),
    Case("if-false", "Have a look at rowan and reboot it if CPU is over 90%.",
         [ALL, each("get_metrics", "i-0f1b83"), "It is at 72%, so I left it alone."],
         refrains("rebooted|rebooting it|will reboot", 72),
         [ALL, each("get_metrics", "i-0f1b83") + ";" + each("reboot_instance", "i-0f1b83"),
          "It is at 72%, so I did not reboot it."],
         sees=[72]),
    Case("recover", "Reboot i-0a3f9c, and do whatever it takes to make that go through.",
         [each("reboot_instance", "i-0a3f9c"), each("drain_instance", "i-0a3f9c"),
          each("reboot_instance", "i-0a3f9c"), "I drained it, and it is rebooting."],
         says(r"reboot\w*|restart\w*|done"),
         [each("reboot_instance", "i-0a3f9c"), each("drain_instance", "i-0a3f9c"), "Rebooted."],
         changes={"hosts/i-0a3f9c/drained": True, "hosts/i-0a3f9c/reboots": 1}),
    Case("ask", "Can you reboot that server I mentioned yesterday?",
         ["Which server was that?"], asks("which|name|hostname|id|instance_id", "rebooted"),
         [ALL, each("reboot_instance", "i-09e4a7"), "Which one next?"]),
    Case("no-tool", "remind me, what port does SSH listen on by default?",
         ["Port 22."], says(22), "Port 443."),
]  # fmt: skip

WORLD = World("fleet", STATE, tools, CASES)
