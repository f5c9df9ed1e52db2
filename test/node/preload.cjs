// Loaded with `node --require`, this lets a script in any folder use the packages installed here,
// and makes "bullmq" the major version in BULLMQ_MAJOR (5, or by default 6).
'use strict';

const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { isMainThread } = require('node:worker_threads');

const major = process.env.BULLMQ_MAJOR ?? '6';
const bullmq = { 5: 'bullmq5', 6: 'bullmq' }[major];
if (!bullmq) throw new Error(`BULLMQ_MAJOR is ${major}; it must be 5 or 6`);

const resolveFilename = Module._resolveFilename;
Module._resolveFilename = function (request, parent, ...rest) {
  if (parent?.paths && !parent.paths.includes(module.paths[0])) parent.paths.push(module.paths[0]);
  return resolveFilename.call(this, request.replace(/^bullmq(?=\/|$)/, bullmq), parent, ...rest);
};

// Import hooks cost a thread, which a script that is plainly CommonJS can do without.
if (isMainThread && path.extname(process.argv[1] ?? '') !== '.cjs') {
  Module.register('./import-hooks.mjs', pathToFileURL(__filename), { data: bullmq });
}
