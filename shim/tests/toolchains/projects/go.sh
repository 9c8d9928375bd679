#!/bin/sh
# A module in a module proxy, and a program whose test uses it.

cd "$ROOT/outside" || exit
source=code.test/greeting@v1.0.0
served=registry/code.test/greeting/@v
mkdir -p $source $served
echo 'module code.test/greeting' | tee $served/v1.0.0.mod > $source/go.mod
printf 'package greeting\n\nconst Text = "hello"\n' > $source/greeting.go
echo v1.0.0 > $served/list
echo '{"Version": "v1.0.0"}' > $served/v1.0.0.info
python3 - $served/v1.0.0.zip $source/* <<'END'
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for file in sys.argv[2:]:
        archive.write(file)
END

cd "$ROOT/project" || exit
printf 'module demo\n\ngo 1.19\n\nrequire code.test/greeting v1.0.0\n' > go.mod
cat > main.go <<'END'
package main

import "code.test/greeting"

func greet() string { return greeting.Text + " world" }

func main() { println(greet()) }
END
cat > main_test.go <<'END'
package main

import "testing"

func TestGreets(t *testing.T) {
	if greet() != "hello world" {
		t.Fatal(greet())
	}
}
END
