// Sends fetch, http and https through the allowlist proxy, whose variables Node ignores. There is no other way out.
"use strict";
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const proxy = process.env.HTTPS_PROXY;
const local = (process.env.NO_PROXY ?? "").split(",");

// Calls `done` with an error, or with a socket that leads to the host.
function connect(options, secure, done) {
  const host = options.host.replace(/^\[|\]$/g, "");
  const port = Number(options.port) || (secure ? 443 : 80);
  const finish = (socket) => {
    if (!secure) return done(null, socket);
    const servername = options.servername || (net.isIP(host) ? undefined : host);
    const secured = tls.connect({ ...options, path: undefined, host, servername, socket }).once("error", done);
    secured.once("secureConnect", () => done(null, secured.off("error", done)));
  };
  if (options.socketPath || local.includes(host)) {
    const socket = net.connect(options.socketPath ?? { host, port }).once("error", done);
    socket.once("connect", () => finish(socket.off("error", done)));
    return;
  }
  const authority = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path: authority, headers: { host: authority }, agent: false });
  request.once("error", done).end();
  request.once("connect", ({ statusCode, statusMessage }, socket) => {
    if (statusCode === 200) return finish(socket);
    socket.destroy();
    done(new Error(`the allowlist proxy answered ${statusCode} ${statusMessage} for ${authority}`));
  });
}

if (proxy) {
  http.globalAgent.createConnection = (options, done) => connect(options, false, done);
  https.globalAgent.createConnection = (options, done) => connect(options, true, done);

  // Node does not export the class behind fetch, and loads it only when it is first needed.
  const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
  const plainFetch = globalThis.fetch;
  let dispatcher;
  globalThis.fetch = async function fetch(input, init) {
    if (!dispatcher) {
      new Headers();
      dispatcher = new globalThis[DISPATCHER].constructor({
        connect: ({ hostname, port, protocol }, done) => connect({ host: hostname, port }, protocol === "https:", done),
      });
      globalThis[DISPATCHER] = dispatcher;
    }
    return plainFetch(input, init);
  };
}
