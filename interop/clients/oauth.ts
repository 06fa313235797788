// Given only a URL, a TypeScript SDK finds the issuer, registers, signs in and prints the tools' names.
import * as v2 from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [major, url] = process.argv.slice(2);
// Nothing is sent there: the code is read off the issuer's redirect.
const redirectUrl = "http://127.0.0.1/callback";
const kept: { client?: { client_id: string }; tokens?: { access_token: string; token_type: string } } = {};
let verifier = "";
let code = "";

const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "interop", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client: typeof kept.client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens: typeof kept.tokens) => void (kept.tokens = tokens),
  codeVerifier: () => verifier,
  saveCodeVerifier: (value: string) => void (verifier = value),
  async redirectToAuthorization(page: URL) {
    const response = await fetch(page, { redirect: "manual" });
    code = new URL(response.headers.get("location") ?? "").searchParams.get("code") ?? "";
  },
};

async function listTools() {
  const info = { name: "interop", version: "1" };
  if (major === "1") {
    const [client, transport] = [new Client1(info), new Http1(new URL(url), { authProvider })];
    if (code) await transport.finishAuth(code);
    await client.connect(transport);
    return client.listTools().finally(() => client.close());
  }
  const client = new v2.Client(info, { versionNegotiation: { mode: "auto" } });
  const transport = new v2.StreamableHTTPClientTransport(new URL(url), { authProvider });
  if (code) await transport.finishAuth(code);
  await client.connect(transport);
  return client.listTools().finally(() => client.close());
}

const { tools } = await listTools().catch((error) => {
  if (error instanceof UnauthorizedError || error instanceof v2.UnauthorizedError) return listTools();
  throw error;
});
console.log(JSON.stringify(tools.map((tool) => tool.name)));
