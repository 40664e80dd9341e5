import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.zip.CRC32;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Publishes an asset update, then prints the status of the run that it starts, to its end. */
public class UpdateAndFollow {
  static final Path SCHEMAS = Path.of(System.getProperty("schemas", "../../schemas"));
  static final String NAMESPACE = System.getenv().getOrDefault("HEADRACE_NAMESPACE", "headrace");
  static final Set<String> ENDS = Set.of("success", "failed", "cancelled", "skipped");

  public static void main(String[] args) throws Exception {
    if (args.length != 4) {
      System.err.println("usage: UpdateAndFollow HOST:PORT ASSET ID JSON_DATA");
      System.exit(2);
    }
    String servers = args[0], asset = args[1], id = args[2], data = args[3];
    String state;
    // Listen first, so that no status slips by.
    try (var statuses = listen(servers)) {
      publish(servers, asset, id, data);
      state = follow(statuses, asset, id);
    }
    System.exit(state.equals("success") ? 0 : 1);
  }

  static void publish(String servers, String asset, String id, String data) throws Exception {
    Schema schema = schema(SCHEMAS.resolve("asset-update.v1.avsc"));
    GenericRecord update =
        new GenericRecordBuilder(schema).set("asset", asset).set("id", id).set("data", data).build();
    byte[] value = new BinaryMessageEncoder<>(GenericData.get(), schema).encode(update).array();
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", servers), bytes, bytes)) {
      // Updates are ordered only within a partition, so use the one that Headrace uses.
      String topic = NAMESPACE + ".asset-updates";
      byte[] key = asset.getBytes(StandardCharsets.UTF_8);
      var checksum = new CRC32();
      checksum.update(key);
      int partition = (int) (checksum.getValue() % producer.partitionsFor(topic).size());
      producer.send(new ProducerRecord<>(topic, partition, key, value)).get();
    }
  }

  static KafkaConsumer<byte[], byte[]> listen(String servers) {
    // By default Java also reads aborted transactions: events that never happened.
    Map<String, Object> settings =
        Map.of("bootstrap.servers", servers, "isolation.level", "read_committed");
    var bytes = new ByteArrayDeserializer();
    var consumer = new KafkaConsumer<>(settings, bytes, bytes);
    List<TopicPartition> partitions =
        consumer.partitionsFor(NAMESPACE + ".run-status").stream()
            .map(each -> new TopicPartition(each.topic(), each.partition()))
            .toList();
    if (partitions.isEmpty()) {
      throw new IllegalStateException("There is no Headrace installation in " + NAMESPACE);
    }
    consumer.assign(partitions);
    consumer.endOffsets(partitions).forEach(consumer::seek);
    return consumer;
  }

  static String follow(KafkaConsumer<byte[], byte[]> statuses, String asset, String id)
      throws IOException {
    var decoder = statusDecoder();
    Object run = null;
    while (true) {
      for (var record : statuses.poll(Duration.ofSeconds(1))) {
        GenericRecord status = decoder.decode(record.value());
        if (run == null && cites(status, asset, id)) {
          run = status.get("run_id");
        }
        if (status.get("run_id").equals(run)) {
          String state = status.get("state").toString();
          System.out.println(status.get("workflow") + " " + run + " " + state);
          if (ENDS.contains(state)) {
            return state;
          }
        }
      }
    }
  }

  /** Reads as version 1. A record names its writer's schema, which the decoder must know too. */
  static BinaryMessageDecoder<GenericRecord> statusDecoder() throws IOException {
    Schema ours = schema(SCHEMAS.resolve("run-status.v1.avsc"));
    var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), ours);
    try (var versions = Files.newDirectoryStream(SCHEMAS, "run-status.v*.avsc")) {
      for (Path version : versions) {
        decoder.addSchema(schema(version));
      }
    }
    return decoder;
  }

  static boolean cites(GenericRecord status, String asset, String id) throws IOException {
    for (var event : new ObjectMapper().readTree(String.valueOf(status.get("events")))) {
      if (event.path("name").asText().equals(asset) && event.path("id").asText().equals(id)) {
        return true;
      }
    }
    return false;
  }

  static Schema schema(Path file) throws IOException {
    return new Schema.Parser().parse(file.toFile());
  }
}
