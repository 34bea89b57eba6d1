"""The client that the official conformance suite drives. docs/mcp.md has the command."""

import asyncio
import json
import os
import sys
import time
import urllib.request
import uuid
import webbrowser

import jwt
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth, RegisteredClient, ServerSettings

from agent_runtime.tools.mcp import MCP

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def issuer():
    # A user knows who issued their credentials. The suite says it only through the server.
    metadata = URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    with urllib.request.urlopen(metadata) as response:
        return json.load(response)["authorization_servers"][0]


async def sign(audience):
    client = GIVEN["client_id"]
    claims = {"iss": client, "sub": client, "aud": audience, "jti": str(uuid.uuid4())}
    claims |= {"iat": int(time.time()), "exp": int(time.time()) + 60}
    return jwt.encode(claims, GIVEN["private_key_pem"], GIVEN["signing_algorithm"])


def auth():
    client = {key: GIVEN[key] for key in ("client_id", "client_secret") if key in GIVEN}
    match SCENARIO.removeprefix("auth/"):
        case "client-credentials-basic":
            return ClientCredentialsAuth(URL, issuer=issuer(), scopes=[], **client)
        case "client-credentials-jwt":
            return ClientCredentialsAuth(
                URL, issuer=issuer(), scopes=[], assertion_provider=sign, **client
            )
        case "pre-registration":
            settings = ServerSettings(client=RegisteredClient(issuer=issuer(), **client))
            return BrowserAuth("agent-runtime", server_settings={URL: settings})
        case "basic-cimd":
            # The suite's server does not name itself in its redirect (RFC 9207).
            return BrowserAuth(
                "agent-runtime",
                client_metadata_url="https://conformance-test.local/client-metadata.json",
                server_settings={URL: ServerSettings(allow_fixed_redirect_uri=True)},
            )
    return "oauth" if SCENARIO.startswith("auth/") else None


async def main(source):
    async with source:
        for tool in source.tools():
            print(await tool.function(**dict.fromkeys(tool.parameters.get("required", ()), 2)))


if __name__ == "__main__":
    webbrowser.open = urllib.request.urlopen  # The suite's login page only redirects.
    asyncio.run(main(MCP(URL, auth=auth(), timeout=10)))
