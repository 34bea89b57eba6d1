// Uses all three tools with the official TypeScript client, and prints what it saw.
// Arguments: a URL and a token, or a command. NODE_PATH leads to @modelcontextprotocol/sdk.
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);

async function main([first, ...rest]) {
  const transport = first.startsWith("http:")
    ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(first), {
        requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
      })
    : new (sdk("client/stdio").StdioClientTransport)({ command: first, args: rest, env: process.env });
  const client = new (sdk("client/index").Client)(
    { name: "test", version: "1" },
    { capabilities: { elicitation: {} } },
  );
  client.setRequestHandler(sdk("types").ElicitRequestSchema, async () => ({
    action: "accept",
    content: { approve: true },
  }));
  await client.connect(transport);
  const progress = [];
  const call = (name, args) =>
    client.callTool({ name, arguments: args }, undefined, { onprogress: (p) => progress.push(p.message) });
  const calls = [
    { name: "add", arguments: { a: 1, b: 2 } },
    { name: "wipe", arguments: { disk: "x" } },
  ];
  const seen = {
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    found: (await call("search_tools", { query: "erase a disk" })).structuredContent.tools[0].name,
    outputs: (await call("call_tools", { calls })).structuredContent.calls.map((c) => c.output),
    answer: (await call("run_agent", { prompt: '[["add", {"a": 2, "b": 3}]]' })).content[0].text,
    progress: progress.includes("Starting the agent"),
  };
  await client.close();
  console.log(JSON.stringify(seen));
}

main(process.argv.slice(2));
