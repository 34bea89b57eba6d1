"""One job through the SDK: python sdk.py ACTION URL OPTIONS < PROMPTS"""

import json
import runpy
import sys
from typing import Any

import agent_runtime as sdk


def main(action: str, url: str, options: dict[str, str]) -> None:
    tools: list[Any] = [sdk.Sandbox()] if "sandbox" in options else []
    if "tools" in options:
        tools += [f for name, f in runpy.run_path(options["tools"]).items() if name[0] != "_"]
    if "mcp" in options:
        tools.append(sdk.MCP.from_config(options["mcp"]))
    name = options.get("conversation")
    if action == "search":
        print([tool.description for tool in sdk.ToolIndex(tools).search(input(), 10)])
    elif action == "list":
        print([vars(listed) for listed in sdk.Conversations().list()])
    elif action == "export":
        print(json.dumps(sdk.Conversations().export(options["conversation"])))
    else:
        attachments = [options["attach"]] if "attach" in options else []
        with sdk.Agent(url, tools) as agent:
            for prompt in sys.stdin.read().splitlines():
                *_, last = agent.stream(prompt, attachments=attachments, conversation=name)
                assert last.type == "result"
                print(json.dumps(last.to_dict()))
                if "save-files" in options:
                    last.result.files.save(options["save-files"])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
