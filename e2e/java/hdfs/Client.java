import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.apache.hadoop.hdfs.tools.NNHAServiceTarget;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.security.UserGroupInformation;

/** Hadoop's own client. It reads `COMMAND PATH [ARGUMENT]` lines, and answers each with a line of JSON. */
public final class Client {
  private static final Configuration SETTINGS = new HdfsConfiguration();

  private Client() {}

  public static void main(String[] arguments) throws Exception {
    if (UserGroupInformation.isSecurityEnabled()) {
      UserGroupInformation.loginUserFromKeytab("hdfs/localhost@TEST", "servers.keytab");
    }
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      Object answer;
      try {
        answer = run((DistributedFileSystem) FileSystem.get(SETTINGS), line.split(" "));
      } catch (java.io.IOException error) {
        answer = Map.of("error", error.toString());
      }
      out.println(new ObjectMapper().writeValueAsString(answer));
    }
  }

  private static Object run(DistributedFileSystem files, String[] words) throws Exception {
    Path path = new Path(words[1]);
    switch (words[0]) {
      case "open-to-all" -> {
        files.mkdirs(path);
        files.setPermission(path, new FsPermission((short) 0777));
      }
      case "share" -> {
        files.mkdirs(path);
        files.setOwner(path, "logs", words[2]);
        files.setPermission(path, new FsPermission((short) 0750));
      }
      case "permissions" -> {
        return below(files, path).stream().map(file -> file.getPermission() + " " + file.getGroup()).toList();
      }
      case "erasure-code" -> {
        files.mkdirs(path);
        files.setPermission(path, new FsPermission((short) 0777));
        files.enableErasureCodingPolicy("XOR-2-1-1024k");
        files.setErasureCodingPolicy(path, "XOR-2-1-1024k");
      }
      case "activate" -> new NNHAServiceTarget(SETTINGS, "test", words[1]).getProxy(SETTINGS, 20_000)
          .transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
      case "datanodes" -> {
        return files.getDataNodeStats(DatanodeReportType.LIVE).length;
      }
      case "age" -> {
        for (FileStatus file : below(files, path)) {
          files.setTimes(file.getPath(), System.currentTimeMillis() - 3_600_000, -1);
        }
      }
      case "read" -> {
        Map<String, List<String>> all = new TreeMap<>();
        for (FileStatus file : below(files, path)) {
          String name = file.getPath().toUri().getPath();
          all.put(name, name.contains("/.") ? List.of() : lines(files, file.getPath()));
        }
        return all;
      }
      case "load" -> {
        return load(files, path, java.nio.file.Path.of(words[2]));
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return true;
  }

  private static List<FileStatus> below(FileSystem files, Path folder) throws Exception {
    List<FileStatus> all = new ArrayList<>();
    for (RemoteIterator<LocatedFileStatus> found = files.listFiles(folder, true); found.hasNext(); ) {
      all.add(found.next());
    }
    return all;
  }

  /** An Avro file's records come as JSON. */
  private static List<String> lines(FileSystem files, Path path) throws Exception {
    CompressionCodec codec = new CompressionCodecFactory(SETTINGS).getCodec(path);
    try (InputStream in = codec == null ? files.open(path) : codec.createInputStream(files.open(path))) {
      if (!path.getName().endsWith(".avro")) {
        return new BufferedReader(new InputStreamReader(in, StandardCharsets.UTF_8)).lines().toList();
      }
      List<String> records = new ArrayList<>();
      new DataFileStream<>(in, new GenericDatumReader<Object>()).forEach(record -> records.add(record.toString()));
      return records;
    }
  }

  /** Writes lines as Flume's sink does at its best batch size. Gives the CPU seconds and the seconds. */
  private static Object load(FileSystem files, Path path, java.nio.file.Path lines) throws Exception {
    com.sun.management.OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(com.sun.management.OperatingSystemMXBean.class);
    long cpu = system.getProcessCpuTime();
    long began = System.nanoTime();
    try (FSDataOutputStream out = files.create(path); BufferedReader in = Files.newBufferedReader(lines)) {
      int count = 0;
      for (String line = in.readLine(); line != null; line = in.readLine()) {
        out.write((line + "\n").getBytes(StandardCharsets.UTF_8));
        if (++count % 10_000 == 0) {
          out.hflush();
        }
      }
    }
    return List.of((system.getProcessCpuTime() - cpu) / 1e9, (System.nanoTime() - began) / 1e9);
  }
}
