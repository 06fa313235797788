#!/usr/bin/env node
// Starts the binary that npm installed for this platform, with this process's streams and signals.
"use strict";

const { spawn } = require("node:child_process");
const { isatty } = require("node:tty");

const platform = `${process.platform}-${process.arch}`;
const isWindows = process.platform === "win32";
const args = process.argv.slice(2);

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

let binary;
try {
  binary = require.resolve(`tidegate-${platform}/tidegate${isWindows ? ".exe" : ""}`);
} catch {
  fail(
    `the package tidegate-${platform} is not installed. Install tidegate again without --omit=optional, ` +
      "or on a platform that has no package, build it with `cargo install`.",
  );
}

// From Node.js 22.15, the binary takes this process's place, so nothing stands between it and the client.
if (process.execve && !isWindows) {
  process.execve(binary, [binary, ...args], process.env);
}

const child = spawn(binary, args, { stdio: "inherit" });
const signals = ["SIGINT", "SIGTERM", "SIGHUP"];
// A terminal sends Ctrl-C to the child too, and a second signal would cut its drain short.
const reachesChild = (signal) => signal === "SIGINT" && (isWindows || isatty(0));
for (const signal of signals) {
  process.on(signal, () => reachesChild(signal) || child.kill(signal));
}
child.on("error", (error) => fail(`can't start ${binary}: ${error.message}`));
child.on("exit", (code, signal) => {
  signals.forEach((name) => process.removeAllListeners(name));
  if (signal) process.kill(process.pid, signal);
  else process.exit(code);
});
