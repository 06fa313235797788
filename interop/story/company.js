// What a company has around its gateways: an OpenID provider that registers no clients, and a load balancer.
// Usage: company.js SETUP, where SETUP is the JSON that test_story.py makes.
import { generateKeyPairSync } from "node:crypto";
import { createServer, request } from "node:http";
import process from "node:process";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { URLSearchParams } from "node:url";

import Provider from "oidc-provider";

const { port, people, clients, balanced } = JSON.parse(process.argv[2]);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: clients.map((client) => ({ ...client, grant_types: ["authorization_code", "refresh_token"] })),
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  features: { devInteractions: { enabled: false }, registration: { enabled: false }, revocation: { enabled: true } },
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for this test only"] },
  rotateRefreshToken: true,
  findAccount: (_, sub) => people[sub] && { accountId: sub, claims: () => ({ sub, ...people[sub] }) },
  renderError: (context, error) => void (context.body = error),
});
const serveProvider = provider.callback();

// The sign-in page asks for an address and no password, and the company has consented for everyone.
async function signIn(incoming, outgoing) {
  const { params } = await provider.interactionDetails(incoming, outgoing);
  if (incoming.method === "GET") {
    outgoing.setHeader("content-type", "text/html");
    return outgoing.end("<form method=post><label>Work email <input name=email></label><button>Next</button></form>");
  }
  const email = new URLSearchParams(await text(incoming)).get("email");
  const accountId = Object.keys(people).find((sub) => people[sub].email === email);
  if (!accountId) return provider.interactionFinished(incoming, outgoing, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const consent = { grantId: await grant.save() };
  return provider.interactionFinished(incoming, outgoing, { login: { accountId }, consent });
}

// Each request goes to the next replica, so no sign-in or session can depend on staying with one.
for (const [front, replicas] of Object.entries(balanced)) {
  let turn = 0;
  createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    const onward = request({ host: "127.0.0.1", port: replicas[turn++ % replicas.length], method, path, headers });
    onward.on("response", (answer) => {
      outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
      pipeline(answer, outgoing, () => {});
    });
    onward.on("error", () => outgoing.destroy());
    outgoing.on("close", () => outgoing.writableFinished || onward.destroy());
    incoming.pipe(onward);
  }).listen(Number(front), "127.0.0.1");
}

createServer((incoming, outgoing) => {
  const [, first, second] = incoming.url.split(/[/?]/);
  if (first === "interaction") return signIn(incoming, outgoing);
  if (first === "people" && incoming.method === "DELETE") delete people[second];
  // `back` stands in for the page that an MCP client shows when the browser comes back to it.
  if (first === "people" || first === "back") return outgoing.end("Done");
  return serveProvider(incoming, outgoing);
}).listen(port, "127.0.0.1");
