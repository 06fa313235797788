// Both TypeScript SDKs behind the line protocol that sdk.py describes.
import { createInterface } from "node:readline";

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types1 from "@modelcontextprotocol/sdk/types.js";

interface Setup {
  major: 1 | 2;
  modern: boolean;
  url?: string;
  headers: Record<string, string>;
  command: string[];
  env: Record<string, string>;
  elicits: boolean;
  roots: string[];
}

interface Call {
  name: string;
  arguments: Record<string, unknown>;
}

interface Connection {
  version: string | undefined;
  list(): Promise<unknown>;
  call(call: Call, onprogress?: (progress: { progress: number }) => void): Promise<unknown>;
  close(): Promise<void>;
}

const setup: Setup = JSON.parse(process.argv[2]);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message: object) => console.log(JSON.stringify(message));
const hear = async () => JSON.parse((await lines.next()).value ?? "null");

const info = { name: "interop", version: "1" };
const capabilities = {
  sampling: {},
  ...(setup.roots.length > 0 && { roots: {} }),
  ...(setup.elicits && { elicitation: { form: {} } }),
};
const program = { command: setup.command[0], args: setup.command.slice(1), env: setup.env };
const http = { requestInit: { headers: setup.headers } };
const roots = () => ({ roots: setup.roots.map((uri) => ({ uri })) });

async function ask(request: { method: string; params?: unknown }) {
  say({ question: { method: request.method, params: request.params } });
  return hear();
}

async function connect1(): Promise<Connection> {
  const client = new Client1(info, { capabilities });
  client.setRequestHandler(types1.CreateMessageRequestSchema, ask);
  if (setup.elicits) client.setRequestHandler(types1.ElicitRequestSchema, ask);
  if (setup.roots.length > 0) client.setRequestHandler(types1.ListRootsRequestSchema, roots);
  await client.connect(setup.url ? new Http1(new URL(setup.url), http) : new Stdio1(program));
  return {
    version: types1.LATEST_PROTOCOL_VERSION,
    list: () => client.listTools(),
    call: (call, onprogress) => client.callTool(call, undefined, { onprogress }),
    close: () => client.close(),
  };
}

async function connect2(): Promise<Connection> {
  const client = new v2.Client(info, { capabilities, versionNegotiation: { mode: setup.modern ? "auto" : "legacy" } });
  client.setRequestHandler("sampling/createMessage", ask);
  if (setup.elicits) client.setRequestHandler("elicitation/create", ask);
  if (setup.roots.length > 0) client.setRequestHandler("roots/list", roots);
  await client.connect(setup.url ? new v2.StreamableHTTPClientTransport(new URL(setup.url), http) : new Stdio2(program));
  return {
    version: client.getNegotiatedProtocolVersion(),
    list: () => client.listTools(),
    call: (call, onprogress) => client.callTool(call, { onprogress }),
    close: () => client.close(),
  };
}

const connection = await (setup.major === 1 ? connect1() : connect2());
say({ version: connection.version });
for (let order = await hear(); order; order = await hear()) {
  const onprogress = order.progress ? ({ progress }: { progress: number }) => say({ progress }) : undefined;
  try {
    say({ result: await (order.call ? connection.call(order.call, onprogress) : connection.list()) });
  } catch (error) {
    say({ error: String(error) });
  }
}
await connection.close();
