<?xml version="1.0" encoding="UTF-8"?>
<!-- Hive, embedded, with its HBase handler. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.millrace.e2e</groupId>
  <artifactId>hive</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-exec</artifactId><version>3.1.3</version></dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-hbase-handler</artifactId><version>3.1.3</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency><groupId>org.apache.hive</groupId><artifactId>hive-metastore</artifactId><version>3.1.3</version>
      <exclusions><exclusion><groupId>org.apache.hbase</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-common</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-hdfs</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-hdfs-client</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-mapreduce-client-core</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-mapreduce-client-common</artifactId><version>3.3.6</version></dependency>
    <dependency><groupId>org.apache.hbase</groupId><artifactId>hbase-shaded-mapreduce</artifactId><version>2.6.4-hadoop3</version></dependency>
    <dependency><groupId>com.github.luben</groupId><artifactId>zstd-jni</artifactId><version>1.5.7-17</version></dependency>
  </dependencies>
</project>
