import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.*;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Plug-ins that make Apache Kafka as strict as a managed service. */
public class Provider {
    /** A topic's name begins with that of the rules that it is held to. */
    public static class Policy implements CreateTopicPolicy, AlterConfigPolicy {
        static final Map<String, String> FIXED = Map.of(
            "redpanda", "delete.retention.ms",
            "serverless", "segment.*|delete.retention.ms|min.insync.replicas|unclean.*",
            "express", "min.insync.replicas|unclean.*",
            "company", "unclean.*",
            "expiring", "retention.ms");

        public void validate(CreateTopicPolicy.RequestMetadata request) {
            String rules = request.topic().split("-")[0];
            Map<String, String> settings = request.configs();
            if (rules.equals("hubs") && !settings.containsKey("file.delete.delay.ms"))
                throw new PolicyViolationException("Topics are made in the portal");
            if (rules.equals("company") && !settings.containsKey("min.insync.replicas"))
                throw new PolicyViolationException("Not allowed");
            check(rules, settings);
        }

        public void validate(AlterConfigPolicy.RequestMetadata request) {
            check(request.resource().name().split("-")[0], request.configs());
        }

        static void check(String rules, Map<String, String> settings) {
            settings.forEach((name, value) -> {
                boolean isLow = rules.equals("confluent") && name.equals("segment.ms")
                    && Long.parseLong(value) < 4 * 3600_000;
                // It names no setting, as a provider need not.
                if (isLow || name.matches(FIXED.getOrDefault(rules, "")))
                    throw new PolicyViolationException("Not allowed");
            });
        }

        public void configure(Map<String, ?> properties) {}
        public void close() {}
    }

    /** Kafka's own check of a signed token, and two extensions as Confluent Cloud wants them. */
    public static class OAuth extends OAuthBearerValidatorCallbackHandler {
        public void handle(Callback[] callbacks)
                throws java.io.IOException, javax.security.auth.callback.UnsupportedCallbackException {
            if (callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback given) {
                Map.of("logicalCluster", "lkc-1", "identityPoolId", "pool-2").forEach((name, value) -> {
                    if (value.equals(given.inputExtensions().map().get(name))) given.valid(name);
                    else given.error(name, "unknown");
                });
            } else super.handle(callbacks);
        }
    }

    /** Checks AWS's Signature Version 4, for keys whose secret is "secret-of-" and their id. */
    public static class Iam implements AuthenticateCallbackHandler {
        static final String REGION = "eu-west-1", HOST = "kafka." + REGION + ".amazonaws.com";

        public void handle(Callback[] callbacks) {
            if (!(callbacks[0] instanceof OAuthBearerValidatorCallback given)) return;
            try {
                long now = System.currentTimeMillis();
                String key = signer(given.tokenValue());
                given.token(new BasicOAuthBearerToken(given.tokenValue(), Set.of(), now + 900_000, key, now));
            } catch (Exception error) {
                given.error("invalid_token", null, null);
            }
        }

        static String signer(String token) throws Exception {
            URI url = new URI(new String(Base64.getUrlDecoder().decode(token)));
            Map<String, String> query = new TreeMap<>();
            for (String pair : url.getRawQuery().split("&")) query.put(pair.split("=")[0], pair.split("=")[1]);
            String signature = query.remove("X-Amz-Signature"), time = query.get("X-Amz-Date");
            query.remove("User-Agent");
            String key = URLDecoder.decode(query.get("X-Amz-Credential"), "UTF-8").split("/")[0];
            String scope = time.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";
            String sorted = query.entrySet().stream().map(Object::toString).collect(Collectors.joining("&"));
            String request = String.join("\n", "GET", "/", sorted, "host:" + HOST, "", "host", sha(""));
            byte[] signed = ("AWS4secret-of-" + key).getBytes();
            for (String part : scope.split("/")) signed = hmac(signed, part);
            signed = hmac(signed, String.join("\n", "AWS4-HMAC-SHA256", time, scope, sha(request)));
            boolean lacksSession = key.startsWith("ASIA") && !query.containsKey("X-Amz-Security-Token");
            if (lacksSession || !query.get("Action").equals("kafka-cluster%3AConnect")
                    || !HexFormat.of().formatHex(signed).equals(signature))
                throw new SecurityException();
            return key;
        }

        static String sha(String text) throws Exception {
            return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes()));
        }

        static byte[] hmac(byte[] key, String text) throws Exception {
            Mac mac = Mac.getInstance("HmacSHA256");
            mac.init(new SecretKeySpec(key, "HmacSHA256"));
            return mac.doFinal(text.getBytes(StandardCharsets.UTF_8));
        }

        public void configure(Map<String, ?> properties, String mechanism, List<AppConfigurationEntry> jaas) {}
        public void close() {}
    }
}
