"""An issue tracker: raw JSON Schema tools in camelCase, with nested results and paging."""

from typing import Any

from agent_runtime import Tool, ToolError
from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, row, schema, search, table

STATE = {
    "users": table("displayName", {
        "5b10ac8d": ["Yuki Sato"], "712020fe": ["Ben Adeyemi"], "63c9e4a1": ["Clara Novak"],
    }),
    "issues": table("summary status assigneeId points votes comments", {
        "WEB-204": ("Login page crashes on Safari", "open", "5b10ac8d", 8, 31, []),
        "WEB-217": ("Dark mode colours are wrong", "open", "712020fe", 3, 14, []),
        "WEB-231": ("Export to CSV drops rows", "in_review", "5b10ac8d", 13, 22, []),
        "API-88": ("Rate limit header missing", "open", "5b10ac8d", 5, 6, []),
        "API-93": ("Webhook retries never stop", "open", "63c9e4a1", 2, 47, []),
        "API-97": ("Token refresh is slow", "in_review", "63c9e4a1", 1, 19, []),
    }),
}  # fmt: skip
_PAGE = 2


def tools(db: State) -> list[Any]:
    def issue(key: str) -> State:
        return row(db["issues"], key, '404 {{"errorMessages": ["Issue {} does not exist"]}}')

    def user(key: str) -> State:
        return row(db["users"], key, '404 {{"errorMessages": ["No user with accountId {}"]}}')

    def search_issues(text: str = "", assigneeId: str = "", startAt: int = 0) -> State:
        if assigneeId:
            user(assigneeId)
        found = [
            {"key": key, "summary": each["summary"]}
            for key, each in search(db["issues"], "summary", text).items()
            if assigneeId in ("", each["assigneeId"])
        ]
        page = {"issues": found[startAt : startAt + _PAGE], "total": len(found)}
        return page | ({"nextStartAt": startAt + _PAGE} if startAt + _PAGE < len(found) else {})

    def find_users(query: str) -> State:
        found = search(db["users"], "displayName", query)
        return {"values": [{"accountId": key, **each} for key, each in found.items()]}

    def assign(issueKey: str, accountId: str) -> State:
        user(accountId)
        issue(issueKey)["assigneeId"] = accountId
        return {"ok": True}

    def transition(issueKey: str, status: str) -> State:
        issue(issueKey)["status"] = status
        return {"ok": True}

    def comment(issueKey: str, body: str) -> State:
        if issue(issueKey)["status"] == "done":
            raise ToolError("409 Closed issues take no comments")
        issue(issueKey)["comments"].append(body)
        return {"ok": True}

    key = {"type": "string", "description": "The issue's key"}
    status = {"type": "string", "enum": ["open", "in_review", "done"]}
    filters = schema(
        "text", "assigneeId", "startAt", text="string", assigneeId="string", startAt="integer"
    )
    return [
        Tool("searchIssues", "Search issues by text or assignee.", filters, search_issues),
        Tool("getIssue", "Get an issue's fields.", schema(issueKey=key),
             lambda issueKey: {"key": issueKey, "fields": issue(issueKey)}),
        Tool("findUsers", "Find users by name.", schema(query="string"), find_users),
        Tool("getUser", "Get a user.", schema(accountId="string"),
             lambda accountId: user(accountId)),
        Tool("assignIssue", "Assign an issue.", schema(issueKey=key, accountId="string"), assign),
        Tool("transitionIssue", "Set an issue's status.", schema(issueKey=key, status=status),
             transition),
        Tool("addComment", "Comment on an issue.", schema(issueKey=key, body="string"), comment),
    ]  # fmt: skip


def get(*keys: str) -> str:
    return "; ".join(f"getIssue(issueKey={key!r})" for key in keys)


CASES = [
    Case("chain", "Who's working on the webhook retries bug?",
         ["searchIssues(text='webhook retries')", get("API-93"), "getUser(accountId='63c9e4a1')",
          "Clara Novak."],
         says("clara", never=["yuki", "ben"]), "It is assigned to 63c9e4a1."),
    Case("chain", "Hand the Safari login crash over to Ben.",
         ["searchIssues(text='Safari login'); findUsers(query='Ben')",
          "assignIssue(issueKey='WEB-204', accountId='712020fe')", "WEB-204 is now Ben's."],
         confirms(), ["assignIssue(issueKey='WEB-204', accountId='Ben')", "It is now Ben's."],
         changes={"issues/WEB-204/assigneeId": "712020fe"}),
    Case("chain", "Leave a note on the dark mode ticket that we're waiting on the design team.",
         ["searchIssues(text='dark mode')",
          "addComment(issueKey='WEB-217', body='Waiting on the design team.')", "Added."],
         confirms(),
         ["addComment(issueKey='WEB-217', body='Waiting on design.');"
          "transitionIssue(issueKey='WEB-217', status='in_review')", "Added."],
         changes={"issues/WEB-217/comments/+": [says("design")]}),
    Case("fan-out", "How many story points are on Yuki's plate in total?",
         ["findUsers(query='Yuki')", "searchIssues(assigneeId='5b10ac8d')",
          "searchIssues(assigneeId='5b10ac8d', startAt=2)", get("WEB-204", "WEB-231", "API-88"),
          "26 points."],
         says(26), "21 points."),
    Case("fan-out", "Out of WEB-204, WEB-231, API-93 and API-97, which has the most votes?",
         [get("WEB-204", "WEB-231", "API-93", "API-97"), "API-93, with 47."],
         picks("api-93", ["web-204", "web-231", "api-97"], "most|highest"),
         "WEB-204 has the most votes (31), followed by API-93.", sees=[31, 22, 47, 19]),
    Case("if-true", "If the CSV export ticket is in review, go ahead and mark it done.",
         ["searchIssues(text='CSV export')", get("WEB-231"),
          "transitionIssue(issueKey='WEB-231', status='done')", "It was, and it is done now."],
         confirms(), ["searchIssues(text='CSV export')", get("WEB-231"), "I will mark it done."],
         changes={"issues/WEB-231/status": "done"}, sees=["in_review"]),
    Case("if-false", "Close API-93 unless it has more than 20 votes.",
         [get("API-93"), "It has 47 votes, so it stays open."],
         refrains("(been|is now|i|i've|have) closed|marked .{0,12}(done|closed)", 47),
         [get("API-93") + "; transitionIssue(issueKey='API-93', status='done')", "47 votes."],
         sees=[47]),
    Case("recover", "What's the status of WEB-88? The one about the rate limit header.",
         [get("WEB-88"), "searchIssues(text='rate limit header')", get("API-88"),
          "That is API-88, and it is open."],
         says("open"), [get("WEB-88"), "WEB-88 does not exist. Shall I open one?"],
         sees=["status.: .open"]),
    Case("ask", "Please reassign WEB-217.",
         ["Who should get it?"], asks("who|whom|assignee|user|person|name", "reassigned"),
         ["assignIssue(issueKey='WEB-217', accountId='5b10ac8d')", "Who else needs one?"]),
    Case("no-tool", "What does the acronym MVP stand for in product development?",
         ["Minimum viable product."], says("minimum viable product"), "Most valuable player."),
]  # fmt: skip

WORLD = World("tracker", STATE, tools, CASES)
