// A real OAuth provider on loopback. Arguments: node_modules, a port, the clients' secret, and
// a file that gets a line for each token that is given out.
import { generateKeyPairSync } from "node:crypto";
import { appendFileSync } from "node:fs";

const [modules, port, secret, issued] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const seconds = { lasting: 3600, brief: 4, stranger: 3600 };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key.export({ format: "jwk" })] },
  scopes: ["kafka", "billing"],
  clients: Object.keys(seconds).map((id) => ({
    client_id: id,
    client_secret: secret,
    grant_types: ["client_credentials"],
    response_types: [],
    scope: "kafka",
  })),
  ttl: { ClientCredentials: (_, token, client) => seconds[client.clientId] },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: () => "urn:kafka",
      getResourceServerInfo: (_, resource, client) => ({
        scope: "kafka",
        audience: client.clientId === "stranger" ? "elsewhere" : "kafka",
        accessTokenFormat: "jwt",
      }),
    },
  },
});
provider.on("grant.success", ({ body }) => appendFileSync(issued, `${body.access_token}\n`));
provider.listen(Number(port), "127.0.0.1", () => console.log("ready"));
