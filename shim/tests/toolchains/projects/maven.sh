#!/bin/sh
# Debian's plugins and JUnit as a Maven repository, and a project that is compiled and tested with them.

ln -s /usr/share/maven-repo "$ROOT/outside/registry/maven"

plugin() {
    newest=$(basename "$(printf '%s\n' "/usr/share/maven-repo/org/apache/maven/plugins/$1"/* | sort -V | tail -n 1)")
    echo "<plugin><artifactId>$1</artifactId><version>$newest</version></plugin>"
}

mkdir -p .mvn src/main/java src/test/java
echo '--settings=.mvn/settings.xml' > .mvn/maven.config
cat > .mvn/settings.xml <<END
<settings><mirrors>
  <mirror><id>local-mirror</id><mirrorOf>*</mirrorOf><url>$REGISTRY/maven</url></mirror>
</mirrors></settings>
END
cat > pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>demo</artifactId><version>1</version>
  <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope></dependency>
  </dependencies>
  <build><plugins>
    $(plugin maven-resources-plugin) $(plugin maven-compiler-plugin) $(plugin maven-surefire-plugin)
  </plugins></build>
</project>
END
echo 'class Demo { static String greet() { return "hello"; } }' > src/main/java/Demo.java
cat > src/test/java/DemoTest.java <<'END'
public class DemoTest {
    @org.junit.Test
    public void greets() throws Exception {
        org.junit.Assert.assertEquals("hello", Demo.greet());
        org.junit.Assert.assertTrue(java.io.File.createTempFile("demo", null).delete());
    }
}
END
