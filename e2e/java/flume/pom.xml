<?xml version="1.0" encoding="UTF-8"?>
<!-- A Flume agent, its avro-client, its Kafka source and sink, and both Log4j appenders. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.millrace.e2e</groupId>
  <artifactId>flume</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.flume</groupId><artifactId>flume-ng-node</artifactId><version>1.11.0</version></dependency>
    <dependency><groupId>org.apache.flume.flume-ng-clients</groupId><artifactId>flume-ng-log4jappender</artifactId><version>1.11.0</version></dependency>
    <dependency><groupId>org.apache.flume.flume-ng-sinks</groupId><artifactId>flume-ng-kafka-sink</artifactId><version>1.11.0</version></dependency>
    <dependency><groupId>org.apache.flume.flume-ng-sources</groupId><artifactId>flume-kafka-source</artifactId><version>1.11.0</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-flume-ng</artifactId><version>2.20.0</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-core</artifactId><version>2.20.0</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-api</artifactId><version>2.20.0</version></dependency>
    <dependency><groupId>ch.qos.reload4j</groupId><artifactId>reload4j</artifactId><version>1.2.25</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
