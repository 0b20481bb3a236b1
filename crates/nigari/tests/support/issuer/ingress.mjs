// A TLS proxy that gives each request to the next replica, and allows the headers of a request or an
// answer 4 KiB in all, which is ingress-nginx's default for an answer. It prints its address.

import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";
import { connect } from "node:net";
import { pipeline } from "node:stream";

const { certificate: cert, key } = JSON.parse(process.argv[2]);
const maxHeaderSize = 4096;
const state = { ports: [], openedShells: 0, openSockets: 0 };
let turn = 0;
const nextPort = () => state.ports[turn++ % state.ports.length];

const server = createServer({ cert, key, maxHeaderSize }, (asked, answer) => {
  const { pathname, searchParams } = new URL(asked.url, "http://127.0.0.1");
  if (pathname === "/state")
    return answer.end(JSON.stringify(Object.assign(state, JSON.parse(searchParams.get("set")))));
  const { method, headers, url: path } = asked;
  const passed = request({ host: "127.0.0.1", port: nextPort(), method, headers, path, maxHeaderSize });
  passed.on("response", (given) => given.pipe(answer.writeHead(given.statusCode, given.headers)));
  passed.on("error", () => answer.writeHead(502).end());
  asked.pipe(passed);
});

server.on("upgrade", (asked, browser) => {
  if (asked.url.includes("/shell")) state.openedShells++;
  state.openSockets++;
  const replica = connect(nextPort(), "127.0.0.1");
  const headers = Object.entries(asked.headers).map(([name, value]) => `${name}: ${value}\r\n`);
  replica.write(`GET ${asked.url} HTTP/1.1\r\n${headers.join("")}\r\n`);
  pipeline(browser, replica, browser, () => state.openSockets--);
});

await once(server.listen(0, "127.0.0.1"), "listening");
console.log(`serving https://127.0.0.1:${server.address().port}`);
