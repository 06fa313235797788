// Signing in with either TypeScript SDK. `browse` takes a person's browser from an address back to `redirectUrl`.
import * as v2 from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";

export function signIn(redirectUrl: string, browse: (url: string) => Promise<string>) {
  const kept: { client?: { client_id: string }; tokens?: { access_token: string; token_type: string } } = {};
  let [verifier, answer] = ["", new URLSearchParams()];
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "interop", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => kept.client,
    saveClientInformation: (client: typeof kept.client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens: typeof kept.tokens) => void (kept.tokens = tokens),
    invalidateCredentials: () => void delete kept.tokens,
    codeVerifier: () => verifier,
    saveCodeVerifier: (value: string) => void (verifier = value),
    redirectToAuthorization: async (page: URL) => void (answer = new URL(await browse(page.href)).searchParams),
  };
  // The SDKs send the person to sign in and then throw, so the first connection is only for that.
  async function firstTry(open: () => Promise<unknown>, finish: (answer: URLSearchParams) => Promise<void>) {
    await open().catch((error) => {
      if (error instanceof UnauthorizedError || error instanceof v2.UnauthorizedError) return finish(answer);
      throw error;
    });
  }
  return { authProvider, firstTry };
}
