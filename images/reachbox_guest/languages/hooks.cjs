// Node's module hooks for a script that is an ES module. They serve it, and the modules beside it that are named .js.
"use strict";
const fs = require("node:fs");
const { isCommonJS } = require("./syntax.cjs");

let main;

exports.initialize = (data) => {
  main = data;
};

exports.resolve = (specifier, context, next) =>
  specifier === main.url ? { url: main.url, shortCircuit: true } : next(specifier, context);

exports.load = (url, context, next) => {
  if (url === main.url) return { format: "module", source: main.source, shortCircuit: true };
  if (url.startsWith("file:") && url.endsWith(".js") && !url.includes("/node_modules/")) {
    const source = fs.readFileSync(new URL(url), "utf8");
    if (!isCommonJS(source)) return { format: "module", source, shortCircuit: true };
  }
  return next(url, context);
};
