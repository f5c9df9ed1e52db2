// Takes the steps of a story with Node BullMQ. doc_test.go describes them.
'use strict';

const { setImmediate: turn } = require('node:timers/promises');
const { DelayedError, FlowProducer, Queue, UnrecoverableError, WaitingChildrenError, Worker } = require('bullmq');

const hour = 3_600_000;
let client; // All worlds share one connection, so that BullMQ sends its scripts once.

function viewOf(job) {
  return {
    id: job.id,
    name: job.name,
    data: job.data,
    attempts: job.opts.attempts,
    priority: job.priority || 0,
    attemptsMade: job.attemptsMade,
    attemptsStarted: job.attemptsStarted,
    stalls: job.stalledCounter,
    timestamp: job.timestamp,
    processedOn: job.processedOn ?? 0,
    finishedOn: job.finishedOn ?? 0,
    processedBy: job.processedBy ?? '',
    progress: job.progress || null,
    result: job.returnvalue,
    parent: job.parentKey ?? '',
    failedReason: job.failedReason ?? '',
    stackTraces: job.stacktrace.length,
  };
}

// BullMQ reads the clock again to turn a due time into a delay, which would now and then lose a millisecond.
function delayExactly(job, ms, token) {
  const { now } = Date;
  const instant = now();
  Date.now = () => instant;
  try {
    return job.moveToDelayed(instant + ms, token);
  } finally {
    Date.now = now;
  }
}

// A Puppet is a real Worker without its main loop: the story says when it claims and when a handler runs.
class Puppet {
  held = new Map();
  claims = 0;

  constructor(world, name, { backoffs, ...options } = {}) {
    const queue = world.queue(name);
    this.world = world;
    this.queue = queue;
    this.worker = new Worker(queue.name, (job, token) => this.follow(job, token), {
      ...options,
      connection: client,
      prefix: queue.opts.prefix,
      autorun: false,
      lockDuration: hour,
      stalledInterval: hour,
      settings: backoffs && { backoffStrategy: (attempt) => backoffs[attempt - 1] },
    });
    this.worker.on('error', () => {}); // Such as a lost lock, whose effect the keys show.
  }

  async take() {
    while (this.held.size < this.worker.concurrency) {
      this.worker.limitUntil = 0; // Redis is to decide, as a story's time passes only there.
      // BullMQ 5's getNextJob fails doomed jobs by itself, which its main loop leaves to processJob.
      const claim = this.worker.getTracedNextJob ?? this.worker.getNextJob;
      const job = await claim.call(this.worker, `node:${this.claims++}`, { block: false });
      if (!job) return;
      this.held.set(job.id, job);
    }
  }

  async end(id, plan = {}, fetchNext = false) {
    const job = this.held.get(String(id));
    if (!job) throw new Error(`job ${id} is not held`);
    this.held.delete(job.id);
    this.plan = plan;
    this.view = null;
    const next = await this.worker.processJob(job, job.token, () => fetchNext);
    if (next) this.held.set(next.id, next);
    return this.view;
  }

  async next(id, plan) {
    await this.take();
    const view = await this.end(id, plan, true);
    await this.take();
    return view;
  }

  async batch(plans, order) {
    for (const id of new Set([...order, ...Object.keys(plans)])) {
      await this.end(id, plans[id]);
      // In one millisecond BullMQ would rank the jobs by their ids, and not in this order.
      for (const ended = Date.now(); Date.now() === ended; ) await turn();
    }
  }

  async follow(job, token) {
    const { plan } = this;
    this.view = {
      ...viewOf(job),
      childrenValues: await job.getChildrenValues(),
      childrenFailures: await job.getIgnoredChildrenFailures(),
    };
    if ('progress' in plan) await job.updateProgress(plan.progress);
    if ('data' in plan) await job.updateData(plan.data);
    for (const line of plan.log ?? []) await job.log(line);
    const parent = { id: job.id, queue: job.queueQualifiedName };
    for (const options of plan.children ?? []) await this.world.queue('b').add('child', {}, { ...options, parent });

    if (plan.error) throw new Error(plan.error);
    if (plan.fatal) throw new UnrecoverableError(plan.fatal);
    if ('delay' in plan) {
      await delayExactly(job, plan.delay, token);
      throw new DelayedError();
    }
    if ('limit' in plan) {
      await this.queue.rateLimit(plan.limit);
      throw Worker.RateLimitError();
    }
    if (plan.await && (await job.moveToWaitingChildren(token))) throw new WaitingChildrenError();
    return plan.result;
  }
}

const workerOps = {
  worker: (puppet) => puppet.worker.moveStalledJobsToWait(),
  sweep: (puppet) => puppet.worker.moveStalledJobsToWait(),
  take: (puppet) => puppet.take(),
  end: (puppet, [id, plan]) => puppet.end(id, plan),
  next: (puppet, [id, plan]) => puppet.next(id, plan),
  batch: (puppet, [plans], order) => puppet.batch(plans, order ?? []),
};

function flowOf({ queue, children, ...opts }, parentQueue) {
  const queueName = queue ?? parentQueue;
  return { name: 'job', queueName, opts, children: children?.map((child) => flowOf(child, queueName)) };
}

const flowIds = (node) => [node.job.id, ...(node.children ?? []).flatMap(flowIds)];

async function jobOf(queue, id) {
  const job = await queue.getJob(String(id));
  if (!job) throw new Error(`there is no job ${id}`);
  return job;
}

const queueOps = {
  add: async (q, opts, data, name = 'job') => (await q.add(name, data, opts)).id,
  bulk: async (q, ...all) => (await q.addBulk(all.map((opts, data) => ({ name: 'job', data, opts })))).map((job) => job.id),
  async flow(q, root) {
    const flows = new FlowProducer({ connection: client, prefix: q.opts.prefix });
    try {
      return flowIds(await flows.add(flowOf(root, q.name)));
    } finally {
      await flows.close();
    }
  },
  schedule: async (q, id, repeat, template) => void (await q.upsertJobScheduler(id, repeat, template)),

  pause: async (q) => void (await q.pause()),
  resume: async (q) => void (await q.resume()),
  concurrency: async (q, n) => void (await (n ? q.setGlobalConcurrency(n) : q.removeGlobalConcurrency())),
  rateLimit: async (q, max, ms) => void (await (max ? q.setGlobalRateLimit(max, ms) : q.removeGlobalRateLimit())),
  async retry(q, id, reset) {
    const job = await jobOf(q, id);
    const state = (await job.isCompleted()) ? 'completed' : 'failed';
    await job.retry(state, { resetAttemptsMade: reset, resetAttemptsStarted: reset });
  },
  retryAll: async (q, state) => void (await q.retryJobs({ state })),
  promote: async (q, id) => (await jobOf(q, id)).promote(),
  promoteAll: async (q) => void (await q.promoteJobs()),
  changeDelay: async (q, id, ms) => (await jobOf(q, id)).changeDelay(ms),
  changePriority: async (q, id, priority, lifo) => (await jobOf(q, id)).changePriority({ priority, lifo }),
  remove: async (q, id, keepChildren) => (await jobOf(q, id)).remove({ removeChildren: !keepChildren }),
  clean: async (q, state, grace = 0, limit = 0) => (await q.clean(grace, limit, state)).length,
  drain: async (q, delayed) => void (await q.drain(delayed)),
  obliterate: async (q, force) => void (await q.obliterate({ force })),

  job: async (q, id) => viewOf(await jobOf(q, id)),
  state: async (q, id) => (await jobOf(q, id)).getState(),
  logs: async (q, id) => (await q.getJobLogs(String(id))).logs.join('|'),
  jobs: async (q, state) => (await q.getJobs([state])).map((job) => job.id).sort(),
  async dependencies(q, id) {
    const { unprocessed, processed, ignored, failed } = await (await jobOf(q, id)).getDependencies();
    return [unprocessed.sort().join(' '), processed, ignored, failed.sort().join(' ')];
  },
  async metrics(q, state) {
    const { meta, data } = await q.getMetrics(state);
    return [meta.count, ...data.map(Number)];
  },
  async counts(q) {
    const { paused = 0, ...counts } = await q.getJobCounts();
    return { ...counts, waiting: counts.waiting + paused };
  },
};

class World {
  queues = new Map();
  puppets = new Map();

  constructor(prefix) {
    this.prefix = prefix;
  }

  queue(name) {
    if (!this.queues.has(name)) {
      const parts = [this.prefix, ...name.split(':')];
      this.queues.set(name, new Queue(parts.pop(), { connection: client, prefix: parts.join(':') }));
    }
    return this.queues.get(name);
  }

  async step({ op, queue, args }, order) {
    if (!workerOps[op] && !queueOps[op]) throw new Error(`${op} is not an operation`);
    if (op === 'worker') {
      await this.puppets.get(queue)?.worker.close(true);
      this.puppets.set(queue, new Puppet(this, queue, args[0]));
    }
    const puppet = workerOps[op] && this.puppets.get(queue);
    const answer = {};
    try {
      answer.result = await (puppet ? workerOps[op](puppet, args, order) : queueOps[op](this.queue(queue), ...args));
    } catch (err) {
      answer.refusal = err.message;
    }
    if (puppet) answer.holding = [...puppet.held.keys()].sort();
    return answer;
  }

  async close() {
    for (const puppet of this.puppets.values()) await puppet.worker.close(true);
    for (const queue of this.queues.values()) await queue.close();
  }
}

// open makes a world for each prefix, and returns a function that takes a step in several of them.
exports.open = async (prefixes, { connection, IORedis, cleanup }) => {
  client ??= new IORedis({ ...connection, maxRetriesPerRequest: null }).setMaxListeners(0);
  const worlds = Object.fromEntries(prefixes.map((prefix) => [prefix, new World(prefix)]));
  for (const world of Object.values(worlds)) cleanup(() => world.close());

  // A new Queue marks its meta hash. That must not be a step's doing, which in another world would be Go's.
  const queues = Object.values(worlds).flatMap((world) => ['a', 'b', 'p:c'].map((name) => world.queue(name)));
  await Promise.all(queues.map(async (queue) => {
    await queue.waitUntilReady();
    while (!(await queue.getVersion())) await turn();
  }));

  return async (steps, order) => {
    const taking = Object.entries(steps).map(async ([prefix, step]) => [prefix, await worlds[prefix].step(step, order)]);
    return Object.fromEntries(await Promise.all(taking));
  };
};
