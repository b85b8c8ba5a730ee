// The runner runs this as started.js before a job's first step, and as completed.js after its last.
// A hook that fails, fails the job. So only the runner's own hook may decide the exit status.
'use strict';
const fs = require('fs');
const https = require('https');
const path = require('path');

// With the start of Node.js, a job loses at most 3 s.
const DEADLINE_MS = 2400;
const env = process.env;
const phase = path.basename(process.argv[1], '.js');

/** @typedef {{lines: [string, string][], error: ?string, isCertain: boolean}} Report */

/** @param {string} name @returns {string} */
function read(name) {
  return fs.readFileSync(path.join(path.dirname(process.argv[1]), name), 'utf8');
}

/** @param {object} body @returns {Promise<string>} */
function post(body) {
  return new Promise((resolve, reject) => {
    const headers = { authorization: `Bearer ${read('token')}` };
    const options = { method: 'POST', headers, ca: read('ca.crt'), servername: env.PODTAILOR_REPORTS_NAME };
    const request = https.request(`https://${env.PODTAILOR_REPORTS_ADDRESS}/v1/${phase}`, options, (answer) => {
      let text = '';
      answer.setEncoding('utf8').on('data', (part) => (text += part));
      answer.on('error', reject).on('end', () => (answer.statusCode === 200 ? resolve(text) : reject(new Error(text))));
    });
    request.on('error', reject).end(JSON.stringify(body));
    setTimeout(() => reject(new Error('no answer in time')), DEADLINE_MS);
  });
}

/** The runner takes `##[` for a command anywhere in a line, and `::` at its start. @param {string} text @returns {string} */
function plain(text) {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, ' ').replace(/##\[/g, '## [');
}

/** No variable tells a hook how its job went, but the runner's own log does. @returns {boolean} */
function hasJobFailed() {
  try {
    const folder = path.join(env.RUNNER_TEMP ?? '', '../../_diag');
    const newest = fs.readdirSync(folder).filter((name) => name.startsWith('Worker_')).sort().pop() ?? '';
    return fs.readFileSync(path.join(folder, newest), 'utf8').includes("job state = 'Failed'");
  } catch {
    return false;
  }
}

/** @param {Report} report */
function show({ lines, error, isCertain }) {
  if (error && (isCertain || hasJobFailed())) {
    console.log(`::error title=Why this job failed::${plain(error).replace(/%/g, '%25')}`);
  }
  const rows = error ? [['Problem', error], ...lines] : lines;
  const text = rows.map(([label, words]) => `${label.padEnd(9)} ${plain(words)}`).join('\n');
  console.log(text);
  // A job with a shared work volume could have put a link here.
  const { O_WRONLY, O_APPEND, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
  const summary = fs.openSync(env.GITHUB_STEP_SUMMARY ?? '', O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK);
  fs.writeSync(summary, `\n\`\`\`text\n${text.replace(/`/g, "'")}\n\`\`\`\n`);
}

/** @returns {Promise<void>} */
async function report() {
  if (phase === 'completed') {
    return show(JSON.parse(await post({})));
  }
  await post({
    repository: env.GITHUB_REPOSITORY,
    runId: Number(env.GITHUB_RUN_ID),
    ref: env.GITHUB_REF,
    event: env.GITHUB_EVENT_NAME,
    attempt: Number(env.GITHUB_RUN_ATTEMPT),
    actor: env.GITHUB_ACTOR,
  });
}

/** Runs the hook that the runner had before, as the runner would. @returns {number} */
function runOwnHook() {
  const own = env[`PODTAILOR_OWN_HOOK_${phase.toUpperCase()}`];
  // Kubernetes leaves `$(NAME)` as it is where there is no such variable.
  if (!own || own.startsWith('$(')) {
    return 0;
  }
  /** @type {Record<string, string[]>} */
  const shells = { '.js': [process.execPath], '.ps1': ['pwsh', '-file'] };
  const bash = fs.existsSync('/bin/bash') ? ['/bin/bash', '--noprofile', '--norc', '-e', '-o', 'pipefail'] : ['/bin/sh', '-e'];
  const [program, ...flags] = shells[path.extname(own)] ?? bash;
  return require('child_process').spawnSync(program, [...flags, own], { stdio: 'inherit' }).status ?? 1;
}

report()
  .catch((error) => console.log(`podtailor has no report for this job: ${plain(String(error.message))}`))
  .then(() => process.exit(runOwnHook()));
