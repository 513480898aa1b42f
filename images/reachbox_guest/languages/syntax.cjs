// Tells CommonJS from an ES module.
"use strict";
const { compileFunction } = require("node:vm");

// In CommonJS `await (x)` parses, as a call of something named await. With an operand after it, it cannot.
const AMBIGUOUS_AWAIT = /(?<![.\w$]|\bfor\s+)await\s*(?=[([`])/g;
const ONLY_IN_MODULES = /\b(import|export|await)\b/;

// Code that parses as neither counts as a module only if it has a module's words, so that its error is the true one.
exports.isCommonJS = (source) => {
  if (!ONLY_IN_MODULES.test(source)) return true;
  try {
    compileFunction(source.replace(AMBIGUOUS_AWAIT, "await 0 + "), ["exports", "require", "module"]);
    return true;
  } catch {
    return false;
  }
};
