import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.processors.CommandProcessorResponse;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Hive's own driver and metastore, embedded. It reads a statement a line, and answers each with a line of JSON. */
public final class Client {
  private Client() {}

  /** Hive 3 takes its class loader to be a URLClassLoader, which the system's no longer is. */
  public static void main(String[] arguments) throws Exception {
    List<URL> path = new ArrayList<>();
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
      path.add(new File(entry).toURI().toURL());
    }
    ClassLoader loader = new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
    Thread.currentThread().setContextClassLoader(loader);
    loader.loadClass("Client").getMethod("serve").invoke(null);
  }

  public static void serve() throws Exception {
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    HiveConf settings = new HiveConf();
    SessionState.start(settings);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      List<Object> rows = new ArrayList<>();
      Object answer = rows;
      if (line.startsWith("SET ")) {
        settings.set(line.substring(4).split("=")[0], line.split("=")[1]);
      } else {
        try (IDriver driver = DriverFactory.newDriver(settings)) {
                    CommandProcessorResponse response = driver.run(line);
          if (response.getResponseCode() != 0) {
            answer = Map.of("error", response.toString());
          }
          while (answer == rows && driver.getResults(rows)) {
            continue;
          }
        }
      }
out.println(new ObjectMapper().writeValueAsString(answer));
    }
    System.exit(0);
  }
}
