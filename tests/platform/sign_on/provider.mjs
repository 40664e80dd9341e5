// A real OpenID provider, and a proxy that ends TLS in front of the consoles. Both are on loopback.
import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

const { library, pem, people, secret, consoles } = JSON.parse(process.argv[2]);
const { default: Provider } = await import(library);
const tls = { key: readFileSync(pem), cert: readFileSync(pem) };
const listening = (server) =>
  new Promise((done) => server.listen(0, "127.0.0.1", () => done(server.address().port)));

// A sign-in always ends on another console than it began on. Other requests take turns.
let turn = 0;
const proxy = https.createServer(tls, (request, response) => {
  const fixed = { "/sign-in/start": 0, "/sign-in/callback": 1 }[request.url.split("?")[0]];
  const { method, url: path } = request;
  const headers = { ...request.headers, "x-forwarded-proto": "https" };
  const port = consoles[fixed ?? turn++ % 2];
  const passed = http.request({ host: "127.0.0.1", port, method, path, headers }, (answer) => {
    response.writeHead(answer.statusCode, answer.headers);
    answer.pipe(response);
  });
  passed.on("error", () => response.destroy());
  response.on("close", () => passed.destroy());
  request.pipe(passed);
});
const site = `https://localhost:${await listening(proxy)}`;

const server = https.createServer(tls);
const issuer = `https://127.0.0.1:${await listening(server)}`;
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();
const redirect_uris = [site, ...consoles.map((port) => `http://127.0.0.1:${port}`)].map(
  (origin) => `${origin}/sign-in/callback`,
);
const provider = new Provider(issuer, {
  clients: [
    { client_id: "headrace", client_secret: secret, redirect_uris },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  jwks: { keys: [key.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } }, // their pages load fonts from the internet
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people[sub] }) }),
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(context.req, context.res);
  if (context.method === "GET") {
    context.type = "html";
    context.body = '<form method="post"><input name="login"><button>Continue</button></form>';
    return;
  }
  const accountId = new URLSearchParams(await text(context.req)).get("login");
  let result = { error: "access_denied", error_description: "<b>No such person</b>" };
  if (people[accountId]) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

// A person's `fault` changes their ID token, which the console must then refuse.
provider.use(async (context, next) => {
  await next();
  if (!context.body?.id_token) return;
  const parts = context.body.id_token.split(".", 2);
  const [header, claims] = parts.map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const { fault } = people[claims.sub];
  if (!fault) return;
  const signed = [{ ...header, ...fault.header }, { ...claims, ...fault.claims }]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  const signature = sign("sha256", Buffer.from(signed), fault.other_key ? newKey() : key);
  context.body.id_token = `${signed}.${fault.header ? "" : signature.toString("base64url")}`;
});

server.on("request", provider.callback());
console.log(`ready ${issuer} ${site}`);
