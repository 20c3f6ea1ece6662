import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Answers each line, which is a broker's address, a command and its words, with a line of JSON. */
public final class Client {
  private Client() {}

  public static void main(String[] arguments) throws Exception {
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      String[] words = line.split(" ");
      Object answer;
      try {
        answer = answer(Map.of("bootstrap.servers", words[0]), words[1], Arrays.copyOfRange(words, 2, words.length));
      } catch (Exception error) {
        answer = Map.of("error", error.toString());
      }
      System.out.println(new Gson().toJson(answer));
    }
  }

  private static Object answer(Map<String, Object> broker, String command, String[] words) throws Exception {
    try (Admin admin = Admin.create(broker)) {
      switch (command) {
        case "create" -> admin.createTopics(List.of(topic(words))).all().get();
        case "write" -> write(broker, words[0], Integer.parseInt(words[1]), Integer.parseInt(words[2]));
        case "delete-before" -> {
          RecordsToDelete before = RecordsToDelete.beforeOffset(Long.parseLong(words[1]));
          admin.deleteRecords(Map.of(new TopicPartition(words[0], 0), before)).all().get();
        }
        case "read" -> {
          return read(broker, words[0]);
        }
        case "end" -> {
          try (var consumer = new KafkaConsumer<>(broker, new StringDeserializer(), new StringDeserializer())) {
            return consumer.endOffsets(partitions(consumer, words[0])).values().stream().mapToLong(end -> end).sum();
          }
        }
        case "committed" -> {
          var offsets = admin.listConsumerGroupOffsets(words[0]).partitionsToOffsetAndMetadata().get();
          return offsets.values().stream().mapToLong(offset -> offset.offset()).sum();
        }
        default -> throw new IllegalArgumentException(command);
      }
      return true;
    }
  }

  /** From its name, its partitions, and settings as KEY=VALUE. */
  private static NewTopic topic(String[] words) {
    Map<String, String> settings = new HashMap<>();
    Arrays.stream(words).skip(2).map(word -> word.split("=")).forEach(pair -> settings.put(pair[0], pair[1]));
    return new NewTopic(words[0], Integer.parseInt(words[1]), (short) 1).configs(settings);
  }

  private static void write(Map<String, Object> broker, String topic, int from, int to) {
    try (var producer = new KafkaProducer<>(broker, new StringSerializer(), new StringSerializer())) {
      for (int number = from; number < to; number++) {
        producer.send(new ProducerRecord<>(topic, "line " + number));
      }
    }
  }

  private static List<Map<String, Object>> read(Map<String, Object> broker, String topic) {
    try (var consumer = new KafkaConsumer<>(broker, new StringDeserializer(), new StringDeserializer())) {
      var partitions = partitions(consumer, topic);
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      List<Map<String, Object>> records = new ArrayList<>();
      while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
        consumer.poll(Duration.ofMillis(100)).forEach(record -> records.add(describe(record)));
      }
      return records;
    }
  }

  private static List<TopicPartition> partitions(KafkaConsumer<String, String> consumer, String topic) {
    return consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList();
  }

  private static Map<String, Object> describe(ConsumerRecord<String, String> record) {
    Map<String, Object> parts = new HashMap<>(Map.of("value", record.value(), "partition", record.partition()));
    parts.put("key", record.key());
    record.headers().forEach(header -> parts.put(header.key(), new String(header.value(), UTF_8)));
    return parts;
  }
}
