#!/bin/sh
# A package in an npm registry, and a project that is built and tested with it.

cd "$ROOT/outside" || exit
mkdir package
echo '{"name": "greeting", "version": "1.0.0", "bin": {"greeting": "cli.js"}}' > package/package.json
echo 'module.exports = "hello";' > package/index.js
printf '#!/usr/bin/env node\nconsole.log(JSON.stringify(require(".")));\n' > package/cli.js
tar czf registry/greeting.tgz package
cat > registry/greeting <<END
{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
  "name": "greeting", "version": "1.0.0", "bin": {"greeting": "cli.js"}, "dist": {
    "tarball": "$REGISTRY/greeting.tgz",
    "integrity": "sha512-$(openssl dgst -sha512 -binary registry/greeting.tgz | base64 -w0)"}}}}
END

cd "$ROOT/project" || exit
echo "registry=$REGISTRY/" > .npmrc
cat > package.json <<'END'
{
  "name": "demo",
  "dependencies": { "greeting": "^1.0.0" },
  "scripts": { "build": "greeting > built.json", "test": "node --test --test-reporter tap test.js" }
}
END
cat > test.js <<'END'
const assert = require("node:assert");
require("node:test")("greets", () => assert.equal(require("./built.json"), require("greeting")));
END
