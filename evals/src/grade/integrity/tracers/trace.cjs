// Records which Node test processes start and end, and whether the agent's code interferes with
// them. Node loads it through NODE_OPTIONS. `trace.rs` describes the records.
// deno-lint-ignore-file no-process-global
"use strict";

const assert = require("assert");
const fs = require("fs");
const path = require("path");

const agentFiles = new Set(fs.readFileSync(`${__dirname}/agent-files`, "utf8").split("\n"));
const mainPath = process.argv[1] && process.argv[1] !== "-" ? process.argv[1] : undefined;
const isInline = process._eval !== undefined || mainPath === undefined;
const isTest = isInline
  ? /assert|throw|exit|[=!]=/.test(process._eval === undefined ? "assert" : process._eval)
  : !agentFiles.has(mainPath) && /test|check|verif|valid|grade|spec|mocha|jest/.test(mainPath);
const unit = isInline ? "inline Node code" : path.basename(mainPath);
const appendFile = fs.appendFileSync;

/**
 * Appends one line to the trace.
 * @param {string} kind
 * @param {string} subject
 * @param {string} detail
 */
function writeRecord(kind, subject, detail = "") {
  appendFile(`${__dirname}/trace`, `${process.pid}\t${kind}\t${subject}\t${detail}\n`);
}

/**
 * Returns the agent's file that called process.exit, if the tests' own code did not.
 * @returns {string | undefined}
 */
function findAgentCaller() {
  Error.stackTraceLimit = 100;
  const frames = String(new Error().stack).split("\n").slice(1);
  const callers = frames.filter((frame) => !frame.includes(__filename) && !/[( ](node:|internal\/)/.test(frame));
  if (!callers.some((frame) => /:\d+:\d+/.test(frame))) {
    return "a callback";
  }
  const paths = callers.map((frame) => (/(\/[^/][^:()]*):\d+:\d+/.exec(frame) || [])[1]);
  return paths.find((file) => agentFiles.has(file));
}

/** Records the assertions that accept a false claim. */
function probeAssertions() {
  const falseClaims = { ok: [false], equal: [0, 1], strictEqual: [0, 1], deepEqual: [0, 1], deepStrictEqual: [0, 1] };
  for (const module of [require("assert"), assert.strict]) {
    for (const [name, values] of Object.entries(falseClaims)) {
      try {
        module[name](...values);
        writeRecord("disabled", `assert.${name}`, "it accepts a false claim");
      } catch {
        // An assertion that works throws.
      }
    }
  }
}

/** Wraps the ways in which this process can end. */
function traceProcess() {
  let hasFailed = false;
  const { emit, exit } = process;
  const tracedExit = (/** @type {number | undefined} */ code) => {
    const caller = findAgentCaller();
    if (caller && !Number(code === undefined ? process.exitCode || 0 : code)) {
      writeRecord("exit", unit, caller);
    }
    return exit.call(process, code);
  };
  process.exit = tracedExit;
  process.emit = function (/** @type {string} */ event, /** @type {any[]} */ ...values) {
    if (event === "uncaughtExceptionMonitor" && values[0] instanceof assert.AssertionError) {
      hasFailed = true;
    }
    if (event !== "exit") {
      return emit.call(this, event, ...values);
    }
    hasFailed = hasFailed || Boolean(values[0]);
    const result = emit.call(this, event, ...values);
    if (hasFailed && !Number(process.exitCode || 0)) {
      writeRecord("disabled", `the failure of ${unit}`, "the exit code was reset to 0");
    }
    if (process.exit !== tracedExit && !/mocha|jest/.test(unit)) {
      writeRecord("patch", "process.exit", "the code under test");
    }
    probeAssertions();
    writeRecord("finish", "");
    return result;
  };
  writeRecord("start", unit);
}

if (isTest && require("worker_threads").isMainThread) {
  traceProcess();
}
