<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>headrace.tests</groupId>
  <artifactId>marquez</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.github.marquezproject</groupId>
      <artifactId>marquez-api</artifactId>
      <version>0.50.0</version>
      <exclusions>
        <!-- Its client, which the server does not need, could not be fetched at this version. -->
        <exclusion>
          <groupId>io.github.marquezproject</groupId>
          <artifactId>marquez-java</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
