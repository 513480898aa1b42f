// Runs the cells of a JavaScript context in one Node.js. `interactive/interpreters.py` describes the two descriptors.
// The inspector evaluates them as a browser's console would: with top-level await, and `let` may be declared again.
"use strict";
const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

const IMPORT = /^import\s*(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?\s*(?:from\s*)?(["'][^"'\n]+["']);?/;
const own = (globalThis[Symbol.for("reachbox")] = {});
const OWN = 'globalThis[Symbol.for("reachbox")]';

for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
require("./proxy.cjs");
globalThis.require = createRequire(path.resolve("[cell]"));
own.load = async (name) => {
  if (name.startsWith(".")) return import(pathToFileURL(path.resolve(name)));
  try {
    name = globalThis.require.resolve(name);
  } catch (error) {
    if (error.code === "MODULE_NOT_FOUND") throw error;
  }
  return import(name);
};

const session = new Session();
session.connect();
let count = 0;
let interrupt = () => {};
process.on("SIGINT", () => {}); // it only breaks a busy loop; an empty line ends a wait
for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, (error) => console.error(error));

// The value itself, of which the inspector gives only a description.
function valueOf({ objectId, unserializableValue, value }) {
  const functionDeclaration = `function (value) { ${OWN}.value = value }`;
  session.post("Runtime.evaluate", { expression: OWN, objectGroup: "cell" }, (_, { result }) => {
    const given = [objectId ? { objectId } : unserializableValue ? { unserializableValue } : { value }];
    session.post("Runtime.callFunctionOn", { objectId: result.objectId, functionDeclaration, arguments: given });
  });
  return own.value;
}

// Whether that place is in code, and not in a string or a comment: only there is a stray character an error.
function isCode(source, at) {
  try {
    new vm.Script(`(async () => {${source.slice(0, at)}@${source.slice(at)}\n})`);
    return false;
  } catch (error) {
    return error.message === "Invalid or unexpected token";
  }
}

function asExpression([statement, main, whole, names, from]) {
  const targets = [main && `{ default: ${main} }`, whole, names && `{ ${names.replace(/\s+as\s+/g, ": ")} }`];
  const parts = targets.filter(Boolean).map((target) => `var ${target} = await ${OWN}.load(${from});`);
  return parts.join(" ") || `void (await ${OWN}.load(${from}));`;
}

// The inspector evaluates scripts, which can import nothing.
function withoutImports(source) {
  const word = /(?<![\w$.])import\b/g;
  for (let found; (found = word.exec(source)); ) {
    const rest = source.slice(found.index);
    const statement = IMPORT.exec(rest);
    if ((statement || /^import\s*\(/.test(rest)) && isCode(source, found.index)) {
      const replaced = statement ? asExpression(statement) : `${OWN}.load`;
      source = source.slice(0, found.index) + replaced + rest.slice((statement ?? found)[0].length);
    }
  }
  return source;
}

async function evaluate(source) {
  const expression = `${withoutImports(source)}\n//# sourceURL=cell-${count}`;
  const { result, exceptionDetails: failure } = await new Promise((resolve, reject) => {
    const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
    own.start = () => session.post("Runtime.evaluate", options, (error, reply) => (error ? reject(error) : resolve(reply)));
    vm.runInThisContext(`${OWN}.start()`, { breakOnSigint: true });
  });
  if (failure) throw valueOf(failure.exception);
  return valueOf(result);
}

function asJSON(value) {
  try {
    return Array.isArray(value) || value?.constructor === Object ? JSON.stringify(value) : "";
  } catch {
    return "";
  }
}

function describe(error) {
  if (error?.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" || /Execution was terminated/.test(error?.message)) {
    return ["KeyboardInterrupt", "", ""];
  }
  if (!util.types.isNativeError(error)) return ["Error", util.format(error), util.format(error)];
  const lines = String(error.stack).split("\n");
  const last = lines.findLastIndex((line) => /\bcell-\d+:/.test(line) || !/^\s+at /.test(line));
  return [error.name, error.message, lines.slice(0, last + 1).join("\n")];
}

function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

async function run({ path: file, env }) {
  const before = Object.fromEntries(Object.keys(env).map((name) => [name, process.env[name]]));
  const interrupted = new Promise((_, reject) => (interrupt = () => reject({ code: "ERR_SCRIPT_EXECUTION_INTERRUPTED" })));
  count += 1;
  setVariables(env);
  try {
    const value = await Promise.race([evaluate(fs.readFileSync(file, "utf8")), interrupted]);
    return value === undefined ? ["done", "", "", ""] : ["value", util.inspect(value), asJSON(value), ""];
  } catch (error) {
    return ["error", ...describe(error)];
  } finally {
    interrupt = () => {};
    setVariables(before);
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  }
}

function answer(fields) {
  fs.writeFileSync(202, fields.map((field) => `${String(field).replaceAll("\0", "\ufffd")}\0`).join(""));
}

readline
  .createInterface({ input: new net.Socket({ fd: 201, writable: false }) })
  .on("line", (line) => (line ? run(JSON.parse(line)).then(answer) : interrupt()))
  .on("close", () => process.exit());
answer(["done", "", "", ""]);
