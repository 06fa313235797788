// npm's oidc-provider as the issuer of notes.py. Anyone signs in by typing a name. Usage: notes_issuer.ts PORT CLIENTS
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";

// @ts-expect-error The package has no types.
import Provider from "oidc-provider";

const [port, clients] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: JSON.parse(clients),
  jwks: { keys: [key] },
  scopes: ["openid", "offline_access", "notes"],
  findAccount: (_: unknown, sub: string) => ({ accountId: sub, claims: () => ({ sub }) }),
  // So short that a test sees a renewal.
  ttl: { AccessToken: 4 },
  rotateRefreshToken: true,
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_: unknown, audience: string) => ({ audience, scope: "notes", accessTokenFormat: "jwt" }),
    },
  },
});
const callback = provider.callback();

createServer(async (request, response) => {
  const url = new URL(request.url ?? "", "http://127.0.0.1");
  if (!url.pathname.startsWith("/interaction/")) return callback(request, response);
  const accountId = url.searchParams.get("name");
  if (!accountId) return response.setHeader("content-type", "text/html").end('<form><input name="name"></form>');
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, "notes");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}).listen(Number(port), "127.0.0.1");
