// Both TypeScript SDKs behind the line protocols that sdk.py and differential.py describe.
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types1 from "@modelcontextprotocol/sdk/types.js";

import { signIn } from "./sign_in.ts";

interface Endpoint {
  url?: string;
  redirect?: string;
  headers: Record<string, string>;
  command: string[];
  env: Record<string, string>;
}

interface Setup extends Endpoint {
  major: 1 | 2;
  modern: boolean;
  elicits: boolean;
  roots: string[];
  answers?: Record<string, unknown>;
  patience: number;
}

interface Call {
  name: string;
  arguments: Record<string, unknown>;
}

interface Order {
  call?: Call;
  progress?: boolean;
  list?: "tools" | "resources" | "prompts";
  cursor?: string;
  read?: string;
  hear?: string;
  pause?: number;
}

type OnProgress = (progress: { progress: number }) => void;

interface Connection {
  client: Client1 | v2.Client;
  open(): Promise<string | undefined>;
  finishAuth(answer: URLSearchParams): Promise<void>;
  call(call: Call, onprogress?: OnProgress): Promise<unknown>;
}

// SDK 2 writes notes there, and standard output is the line protocol's.
console.debug = console.error;

const setup: Setup = JSON.parse(process.argv[2]);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message: object) => console.log(JSON.stringify(message));
const hear = async () => JSON.parse((await lines.next()).value ?? "null");
const failure = (error: unknown) => ({ error: `${error} ${JSON.stringify(error)}` });

const info = { name: "interop", version: "1" };
const capabilities = {
  sampling: {},
  ...(setup.roots.length > 0 && { roots: {} }),
  ...(setup.elicits && { elicitation: { form: {} } }),
};
const program = ({ command, env }: Endpoint) => ({ command: command[0], args: command.slice(1), env });
const signingIn = setup.redirect ? signIn(setup.redirect, (open) => (say({ open }), hear())) : undefined;
const http = ({ headers }: Endpoint) => ({ requestInit: { headers }, authProvider: signingIn?.authProvider });
const roots = () => ({ roots: setup.roots.map((uri) => ({ uri })) });

async function ask(request: { method: string; params?: unknown }) {
  if (setup.answers) return setup.answers[request.method];
  say({ question: { method: request.method, params: request.params } });
  return hear();
}

function connection1(to: Endpoint): Connection {
  const client = new Client1(info, { capabilities });
  client.setRequestHandler(types1.CreateMessageRequestSchema, ask);
  if (setup.elicits) client.setRequestHandler(types1.ElicitRequestSchema, ask);
  if (setup.roots.length > 0) client.setRequestHandler(types1.ListRootsRequestSchema, roots);
  const transport = to.url ? new Http1(new URL(to.url), http(to)) : new Stdio1(program(to));
  return {
    client,
    open: () => client.connect(transport).then(() => types1.LATEST_PROTOCOL_VERSION),
    finishAuth: (answer) => (transport as Http1).finishAuth(answer.get("code") ?? ""),
    call: (call, onprogress) => client.callTool(call, undefined, { onprogress }),
  };
}

function connection2(to: Endpoint): Connection {
  const client = new v2.Client(info, { capabilities, versionNegotiation: { mode: setup.modern ? "auto" : "legacy" } });
  client.setRequestHandler("sampling/createMessage", ask);
  if (setup.elicits) client.setRequestHandler("elicitation/create", ask);
  if (setup.roots.length > 0) client.setRequestHandler("roots/list", roots);
  const transport = to.url ? new v2.StreamableHTTPClientTransport(new URL(to.url), http(to)) : new Stdio2(program(to));
  return {
    client,
    open: () => client.connect(transport).then(() => client.getNegotiatedProtocolVersion()),
    finishAuth: (answer) => (transport as v2.StreamableHTTPClientTransport).finishAuth(answer),
    call: (call, onprogress) => client.callTool(call, { onprogress }),
  };
}

let heard = new Set<string>();

function connectionTo(endpoint: Endpoint): Connection {
  const connection = setup.major === 1 ? connection1(endpoint) : connection2(endpoint);
  const methods = (heard = new Set<string>());
  connection.client.fallbackNotificationHandler = async ({ method }: { method: string }) => void methods.add(method);
  return connection;
}

async function request({ client, call }: Connection, order: Order, onprogress: OnProgress): Promise<unknown> {
  while (order.hear && !heard.has(order.hear)) await setTimeout(10, null, { ref: false });
  if (order.call) return call(order.call, order.progress ? onprogress : undefined);
  if (order.read) return client.readResource({ uri: order.read });
  if (order.list === "tools") return client.listTools(order.cursor ? { cursor: order.cursor } : undefined);
  if (order.list === "resources") return client.listResources();
  if (order.list === "prompts") return client.listPrompts();
  return setTimeout(1000 * (order.pause ?? 0), {});
}

const perform = (connection: Connection, order: Order, onprogress: OnProgress) =>
  request(connection, order, onprogress).then((result) => ({ result }), failure);

async function obey() {
  if (signingIn) {
    const { open, finishAuth } = connectionTo(setup);
    await signingIn.firstTry(open, finishAuth);
  }
  const connection = connectionTo(setup);
  say({ version: await connection.open() });
  for (let order = await hear(); order; order = await hear()) {
    say(await perform(connection, order, ({ progress }) => say({ progress })));
  }
  await connection.client.close();
}

async function takeSteps(connection: Connection, steps: Order[], outcomes: object[]) {
  const progress: number[] = [];
  outcomes.push({ result: { version: await connection.open() } });
  for (const step of steps) {
    const outcome = await perform(connection, step, (note) => progress.push(note.progress));
    outcomes.push({ ...outcome, ...(step.progress && { progress: progress.slice(0, 1) }) });
  }
}

async function makeVisits() {
  for (let visit = await hear(); visit; visit = await hear()) {
    const connection = connectionTo(visit.endpoints[0]);
    const outcomes: object[] = [];
    const timeout = setTimeout(1000 * setup.patience, null, { ref: false }).then(() => Promise.reject("timed out"));
    await Promise.race([takeSteps(connection, visit.steps, outcomes), timeout]).catch((error) =>
      outcomes.push(failure(error)),
    );
    const seen = [...outcomes];
    await connection.client.close();
    say({ outcomes: seen });
  }
}

await (setup.answers ? makeVisits() : obey());
