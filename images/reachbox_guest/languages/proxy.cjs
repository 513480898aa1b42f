// Sends fetch, http and https through the allowlist proxy, whose variables Node ignores. There is no other way out.
"use strict";
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const proxy = process.env.HTTPS_PROXY;
const local = (process.env.NO_PROXY ?? "").split(",");
const isLocal = (host) => local.includes(host) || /^(127\.[\d.]+|0\.0\.0\.0|::)$/.test(host);

// Calls `done` with an error, or with a socket that leads to the host and has no TLS yet.
function open(host, port, done) {
  if (isLocal(host)) {
    const socket = net.connect({ host, port }).once("error", done);
    socket.once("connect", () => done(null, socket.off("error", done)));
    return;
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path, headers: { host: path }, agent: false });
  request.once("error", done).end();
  request.once("connect", ({ statusCode, statusMessage }, socket) => {
    if (statusCode === 200) return done(null, socket);
    socket.destroy();
    done(new Error(`the proxy answered ${statusCode} ${statusMessage}`));
  });
}

function connect(options, secure, done) {
  const host = options.host.replace(/^\[|\]$/g, "");
  open(host, Number(options.port) || (secure ? 443 : 80), (error, socket) => {
    if (error || !secure) return done(error, socket);
    const servername = options.servername || (net.isIP(host) ? undefined : host);
    const secured = tls.connect({ ...options, path: undefined, host, servername, socket }).once("error", done);
    secured.once("secureConnect", () => done(null, secured.off("error", done)));
  });
}

function routeAgents({ Agent }, secure) {
  const direct = Agent.prototype.createConnection;
  Agent.prototype.createConnection = function (options, done) {
    if (options.socketPath || isLocal(options.host)) return direct.call(this, options, done);
    connect(options, secure, done);
  };
}

// Node does not export the class that makes fetch's connections, and loads it only when it is first needed.
function routeFetch() {
  const plain = globalThis.fetch;
  let routed = false;
  globalThis.fetch = async function fetch(input, init) {
    if (!routed) {
      routed = true;
      new Headers();
      const key = [2, 1].map((n) => Symbol.for(`undici.globalDispatcher.${n}`)).find((key) => key in globalThis);
      globalThis[key] = new globalThis[key].constructor({
        connect: ({ hostname, port, protocol }, done) => connect({ host: hostname, port }, protocol === "https:", done),
      });
    }
    return plain(input, init);
  };
}

if (proxy) {
  routeAgents(http, false);
  routeAgents(https, true);
  routeFetch();
}
