<?xml version="1.0" encoding="UTF-8"?>
<!-- Hive, embedded, with its HBase handler. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.millrace.e2e</groupId>
  <artifactId>hive</artifactId>
  <version>1</version>
  <dependencies>
    <!-- Kept off the class path, where it would hide the classes of hadoop-hdfs-client. -->
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-api</artifactId><version>3.3.5</version><scope>provided</scope></dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-exec</artifactId><version>4.0.1</version></dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-hbase-handler</artifactId><version>3.1.3</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-metastore</artifactId><version>4.0.1</version></dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-standalone-metastore-server</artifactId><version>4.0.1</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-common</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-hdfs-client</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-mapreduce-client-core</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-mapreduce-client-common</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hbase</groupId><artifactId>hbase-shaded-mapreduce</artifactId><version>2.6.4-hadoop3</version></dependency>
  </dependencies>
</project>
