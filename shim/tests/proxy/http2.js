// An HTTP/2 server that answers as gRPC does: each message as it comes, then trailers.
const fs = require("fs");
const files = { key: fs.readFileSync("../outside/server.key"), cert: fs.readFileSync("../outside/server.pem") };
const server = require("http2").createSecureServer(files);
server.on("stream", (stream, headers) => {
  const key = headers["x-api-key"];
  stream.on("error", () => {});
  stream.respond({ "x-real": key === process.env.API_KEY, "x-te": headers.te ?? "" }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0", "x-echo": key }));
  stream.pipe(stream);
});
server.listen(9443, "127.0.0.1", () => console.log("ready"));
