import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.quotas.QuotaSettingsFactory;
import org.apache.hadoop.hbase.quotas.ThrottleType;
import org.apache.hadoop.hbase.util.Bytes;

/** HBase's own client. It reads `COMMAND TABLE [ARGUMENT]` lines, and answers each with a line of JSON. */
public final class Client {
  private Client() {}

  public static void main(String[] arguments) throws Exception {
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (Connection connection = ConnectionFactory.createConnection()) {
      for (String line = in.readLine(); line != null; line = in.readLine()) {
        Object answer;
        try {
          answer = run(connection, line.split(" "));
        } catch (java.io.IOException | java.util.concurrent.ExecutionException error) {
          answer = Map.of("error", error.toString());
        }
        out.println(new ObjectMapper().writeValueAsString(answer));
      }
    }
  }

  private static Object run(Connection connection, String[] words) throws Exception {
    Admin admin = connection.getAdmin();
    TableName table = TableName.valueOf(words[1]);
    switch (words[0]) {
      case "create" -> {
        ColumnFamilyDescriptorBuilder family = ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes(words[2]));
        if (words.length > 3) {
          family.setMaxVersions(Integer.parseInt(words[3]));
        }
        admin.createTable(TableDescriptorBuilder.newBuilder(table).setColumnFamily(family.build()).build());
      }
      case "add-family" -> admin.addColumnFamily(table, ColumnFamilyDescriptorBuilder.of(words[2]));
      case "limit-cells" -> admin.modifyTable(TableDescriptorBuilder.newBuilder(admin.getDescriptor(table))
          .setValue("hbase.server.keyvalue.maxsize", words[2]).build());
      case "expire" -> admin.modifyColumnFamily(table,
          ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes("cf")).setTimeToLive(Integer.parseInt(words[2])).build());
      case "throttle" -> admin.setQuota(
          QuotaSettingsFactory.throttleTable(table, ThrottleType.WRITE_NUMBER, Long.parseLong(words[2]), TimeUnit.SECONDS));
      case "count" -> {
        return count(connection, table);
      }
      case "split" -> admin.splitRegionAsync(locate(connection, table, words[2]).getRegion().getRegionName(), Bytes.toBytes(words[2])).get();
      case "move" -> {
        HRegionLocation from = locate(connection, table, words[2]);
        ServerName to = admin.getRegionServers().stream().filter(it -> !it.equals(from.getServerName())).findFirst().orElseThrow();
        admin.move(from.getRegion().getEncodedNameAsBytes(), to);
      }
      case "servers" -> {
        return admin.getRegionServers().size();
      }
      case "regions" -> {
        return connection.getRegionLocator(table).getAllRegionLocations().stream()
            .map(it -> List.of(Bytes.toString(it.getRegion().getStartKey()), it.getPort())).toList();
      }
      case "scan" -> {
        return scan(connection, table, words.length > 2 ? new Scan().setTimeRange(Long.parseLong(words[2]), Long.parseLong(words[3])) : new Scan());
      }
      case "load" -> {
        return load(connection, table, Path.of(words[2]));
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return true;
  }

  private static HRegionLocation locate(Connection connection, TableName table, String row) throws Exception {
    return connection.getRegionLocator(table).getRegionLocation(Bytes.toBytes(row), true);
  }

  /** Each row with its cells as text, but for `iCol`, which is a counter, and the most versions that any has. */
  private static Object scan(Connection connection, TableName table, Scan scan) throws Exception {
    List<Object> rows = new ArrayList<>();
    for (Result result : connection.getTable(table).getScanner(scan.readAllVersions())) {
      Map<String, Object> cells = new TreeMap<>();
      int versions = 0;
      for (Cell cell : result.rawCells()) {
        String qualifier = Bytes.toString(CellUtil.cloneQualifier(cell));
        byte[] value = CellUtil.cloneValue(cell);
        cells.putIfAbsent(qualifier, qualifier.equals("iCol") ? Bytes.toLong(value) : Bytes.toString(value));
        versions = Math.max(versions, result.getColumnCells(CellUtil.cloneFamily(cell), CellUtil.cloneQualifier(cell)).size());
      }
      rows.add(Map.of("key", Bytes.toString(result.getRow()), "versions", versions, "cells", cells));
    }
    return rows;
  }

  /** The number of rows, and of the different numbers in their messages, which are `line N`. */
  private static Object count(Connection connection, TableName table) throws Exception {
    BitSet numbers = new BitSet();
    int rows = 0;
    for (Result result : connection.getTable(table).getScanner(Bytes.toBytes("cf"), Bytes.toBytes("message"))) {
      numbers.set(Integer.parseInt(Bytes.toString(result.value()).substring("line ".length())));
      rows++;
    }
    return List.of(rows, numbers.cardinality());
  }

  /** Writes a row for each line in the batch client's fastest way. Gives the CPU seconds and the seconds. */
  private static Object load(Connection connection, TableName table, Path lines) throws Exception {
    com.sun.management.OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(com.sun.management.OperatingSystemMXBean.class);
    long cpu = system.getProcessCpuTime();
    long began = System.nanoTime();
    String prefix = UUID.randomUUID().toString().substring(0, 16);
    try (BufferedMutator mutator = connection.getBufferedMutator(table); BufferedReader in = Files.newBufferedReader(lines)) {
      long number = 100_000_000_000L;
      for (String line = in.readLine(); line != null; line = in.readLine(), number++) {
        byte[] key = Bytes.toBytes(Character.forDigit((int) (number % 16), 16) + ":" + prefix + number);
        mutator.mutate(new Put(key, true)
            .addColumn(Bytes.toBytes("cf"), Bytes.toBytes("message"), Bytes.toBytes(line))
            .addColumn(Bytes.toBytes("cf"), Bytes.toBytes("millrace.host"), Bytes.toBytes("host")));
      }
    }
    return List.of((system.getProcessCpuTime() - cpu) / 1e9, (System.nanoTime() - began) / 1e9);
  }
}
