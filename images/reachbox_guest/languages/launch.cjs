// Runs a script as CommonJS if it parses as that, and otherwise as an ES module, whatever its name or Node's version.
"use strict";
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { isCommonJS } = require("./syntax.cjs");

const given = process.argv[2];
const source = fs.readFileSync(given, "utf8");
// A cell is no file, but what it imports is found from the working folder all the same.
const file = path.resolve(given.startsWith("/dev/fd/") ? "[cell]" : given);
process.argv.splice(1, 2, file);

// Node would queue what a full pipe cannot take, and lose it to `process.exit` or a timeout.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
require("./proxy.cjs");

if (isCommonJS(source)) {
  const main = (process.mainModule = new Module("."));
  Object.assign(main, { filename: file, path: path.dirname(file), paths: Module._nodeModulePaths(path.dirname(file)) });
  require.cache[file] = main;
  main._compile(source, file);
  main.loaded = true;
} else {
  // Scripts mix `require` with a top-level `await`.
  Object.assign(globalThis, { require: Module.createRequire(file), __filename: file, __dirname: path.dirname(file) });
  const data = { url: pathToFileURL(file).href, source };
  if (Module.registerHooks) {
    const hooks = require("./hooks.cjs");
    hooks.initialize(data);
    Module.registerHooks(hooks);
  } else {
    Module.register(pathToFileURL(require.resolve("./hooks.cjs")), { data });
  }
  let ended = false;
  process.on("beforeExit", () => {
    if (ended) return;
    ended = true;
    console.error("The script stopped at a top-level await that nothing was left to settle.");
    process.exitCode ||= 13; // as Node exits
  });
  import(data.url).then(
    () => (ended = true),
    (error) => {
      ended = true;
      return Promise.reject(error);
    },
  );
}
