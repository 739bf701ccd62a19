// Finds the recorders that a test file may use, and has them step aside.
"use strict";
const { existsSync, readFileSync } = require("node:fs");
const modules = require("node:module");
const { dirname, join, resolve } = require("node:path");
const { pathToFileURL } = require("node:url");
const { closeAll } = require("./cassettes.cjs");
const nock = require("./nock.cjs");
const polly = require("./polly.cjs");

/** @typedef {{ setupFiles: string[], setupFilesAfterEnv: string[] }} JestSetup */

const RECORDERS = { nock: nock.stepAside, "@pollyjs/core": polly.stepAside };

/**
 * The recorders that a file can import, each with its entry.
 * @param {string} file
 */
function installed(file) {
  return Object.entries(RECORDERS).flatMap(([name, change]) => {
    try {
      return [{ name, change, entry: modules.createRequire(resolve(file)).resolve(name) }];
    } catch {
      // It is not installed, so no test uses it.
      return [];
    }
  });
}

/** @typedef {ReturnType<typeof installed>[number]} Recorder */

/**
 * Whether a package around the file depends on this one.
 * @param {string} name
 * @param {string} file
 */
function isDeclared(name, file) {
  for (let folder = dirname(resolve(file)); folder !== dirname(folder); folder = dirname(folder)) {
    const manifest = join(folder, "package.json");
    if (existsSync(manifest) && readFileSync(manifest, "utf8").includes(`"${name}"`)) return true;
  }
  return false;
}

/** @param {Recorder} installed */
function load({ name, change, entry }) {
  const loaded = require(entry);
  const recorder = loaded.default ?? loaded;
  change(recorder);
  return { name, recorder };
}

/** @type {Set<string>} */
const awaited = new Set();

/**
 * Changes a recorder just before anything imports it. Node has had this hook since 22.15.
 * @param {Recorder} recorder
 */
function loadOnFirstImport(recorder) {
  if (awaited.has(recorder.entry)) return;
  awaited.add(recorder.entry);
  const { href } = pathToFileURL(recorder.entry);
  let isLoaded = false;
  modules.registerHooks?.({
    resolve(specifier, context, next) {
      const found = next(specifier, context);
      if (found.url === href && !isLoaded) {
        isLoaded = true;
        load(recorder);
      }
      return found;
    },
  });
}

/**
 * For a runner that shares Node's own modules with its tests. A recorder that is only installed may be another package's,
 * and nock starts to intercept as soon as it is loaded. So such a one is left alone until it is imported.
 * @param {string} file
 */
function stepAside(file) {
  closeAll();
  return installed(file).flatMap((recorder) => {
    if (recorder.entry in require.cache || isDeclared(recorder.name, file)) return [load(recorder)];
    loadOnFirstImport(recorder);
    return [];
  });
}

/**
 * The same, where the suite's own set-up may have run first.
 * @param {string} file
 */
async function stepAsideLate(file) {
  for (const { name, recorder } of stepAside(file)) if (name === "nock") await nock.unblockAfterwards(recorder);
}

/**
 * Jest loads each module again for each test file, so a set-up file changes the recorders as they are loaded there.
 * @param {object} global The globals of the test file.
 * @param {JestSetup} project
 * @param {string} file
 */
function stepAsideInJest(global, project, file) {
  closeAll();
  const [recorders, setup] = [installed(file), require.resolve("./jest-recorders.cjs")];
  Object.defineProperty(global, Symbol.for("spendgate.recorders"), { value: recorders, configurable: true });
  // Where the plugin is Jest's test runner, the first list has been run by now.
  for (const files of [project.setupFiles, project.setupFilesAfterEnv]) {
    if (recorders.length && !files.includes(setup)) files.unshift(setup);
  }
}

module.exports = { stepAside, stepAsideInJest, stepAsideLate };
