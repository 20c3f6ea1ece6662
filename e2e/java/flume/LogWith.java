import java.util.Properties;
import org.apache.log4j.PropertyConfigurator;
import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.ThreadContext;

/** Logs numbered lines through a real appender: `log4j1 COUNT HOST:PORT...` or `log4j2 COUNT`. */
public final class LogWith {
  private LogWith() {}

  public static void main(String[] arguments) {
    int count = Integer.parseInt(arguments[1]);
    if (arguments[0].equals("log4j2")) {
      ThreadContext.put("customer", "Zoë");
      for (int number = 0; number < count; number++) {
        LogManager.getLogger("com.example.Shop").warn("line {}", number);
      }
      LogManager.shutdown();
      System.exit(0);
    }
    Properties settings = new Properties();
    settings.put("log4j.logger.com.example", "INFO, flume");
    settings.put("log4j.appender.flume.layout", "org.apache.log4j.PatternLayout");
    settings.put("log4j.appender.flume.layout.ConversionPattern", "%m%n");
    String appenders = "org.apache.flume.clients.log4jappender.";
    if (arguments.length == 3) {
      settings.put("log4j.appender.flume", appenders + "Log4jAppender");
      settings.put("log4j.appender.flume.Hostname", arguments[2].split(":")[0]);
      settings.put("log4j.appender.flume.Port", arguments[2].split(":")[1]);
    } else {
      settings.put("log4j.appender.flume", appenders + "LoadBalancingLog4jAppender");
      settings.put("log4j.appender.flume.Hosts", String.join(" ", java.util.List.of(arguments).subList(2, arguments.length)));
    }
    PropertyConfigurator.configure(settings);
    org.apache.log4j.Logger logger = org.apache.log4j.Logger.getLogger("com.example.Shop");
    for (int number = 0; number < count; number++) {
      logger.log(number % 10 == 9 ? org.apache.log4j.Level.ERROR : org.apache.log4j.Level.INFO, "line " + number);
    }
    System.exit(0);
  }
}
