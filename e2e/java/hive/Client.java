import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.processors.CommandProcessorException;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Hive's own driver and metastore, embedded. It reads a statement a line, and answers each with a line of JSON. */
public final class Client {
  private Client() {}

  public static void main(String[] arguments) throws Exception {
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
          driver.run(line);
          while (driver.getResults(rows)) {
            continue;
          }
        } catch (CommandProcessorException | java.io.IOException error) {
          error.printStackTrace();
          answer = Map.of("error", error.toString());
        }
      }
      out.println(new ObjectMapper().writeValueAsString(answer));
    }
    System.exit(0);
  }
}
